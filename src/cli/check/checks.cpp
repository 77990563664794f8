#include "cli/check/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "cli/bench/pattern.hpp"
#include "cli/units.hpp"
#include "yonder/when_all.hpp"

namespace yonder::cli::check {
namespace {

using namespace std::chrono_literals;
using Kind = Request::Kind;

/// Each side of the limits for inlining and for eager messages, and more than one request to the device carries.
constexpr std::array<std::size_t, 9> size_classes{1, 60, 61, 2048, 2049, 8192, 8193, 65536, largest};
constexpr std::size_t page = 4096;
constexpr std::array both_kinds_of_memory{false, true};

void expect_equal(Bytes found, Bytes expected) {
  bench::check_number("the size", found.size(), expected.size());
  const auto [wrong, right] = std::ranges::mismatch(found, expected);
  if (wrong == found.end()) return;
  throw std::runtime_error(fmt::format("byte {} of {} is {:#04x}, not {:#04x}", wrong - found.begin(), found.size(),
                                       std::to_integer<int>(*wrong), std::to_integer<int>(*right)));
}

template <class T>
void expect_error(const Result<T>& result, Errc code, std::string_view what) {
  if (result) throw std::runtime_error(fmt::format("{} succeeded", what));
  if (result.error().code() != code) throw result.error();
}

/// Not every device says why the peer ended the connection, so any such end will do.
void expect_refusal(const Result<>& result, std::string_view what) {
  if (result) throw std::runtime_error(fmt::format("{} succeeded", what));
  if (result.error().scope() != Scope::connection) throw result.error();
}

void note_write(Session& session, const Buffer& from, std::size_t offset = 0) {
  std::ranges::copy(from.bytes(), session.expected().subspan(offset).begin());
}

// Messages.

Task<> sends(Session& session, std::size_t size) {
  for (const bool adopted : both_kinds_of_memory) {
    const Buffer message = session.buffer(size, adopted);
    co_await session.ask(Kind::echo, 1);
    co_await session.peer.send(message);
    const Message echo = co_await session.peer.receive();
    expect_equal(echo, message.bytes());
  }
}

Task<> gathers_and_receives_in_place(Session& session) {
  for (const std::size_t size : std::span(size_classes).subspan(1, 7)) {
    const Buffer message = session.buffer(size);
    const Buffer into = session.buffer(size + 1, true);
    const std::array pieces{message.slice(0, 7), message.slice(7, 0), message.slice(7, size - 7)};
    co_await session.ask(Kind::echo, 1);
    co_await session.peer.send(pieces);
    const std::size_t received = co_await session.peer.receive_into(into);
    expect_equal(into.bytes().first(received), message.bytes());
  }
}

/// More than the send queue and the peer's receives hold. Most are inlined, and so not signalled.
constexpr std::size_t stream_length = 400;
constexpr std::size_t size_in_stream(std::size_t place) { return place % 50 == 49 ? 9000 : place % 70; }

Task<> send_stream(Session& session) {
  std::vector<std::byte> message;
  for (std::size_t place = 0; place < stream_length; ++place) {
    message.resize(size_in_stream(place));
    bench::fill_pattern(message, place);
    co_await session.peer.send(message);
  }
}

Task<> receive_stream(Session& session) {
  for (std::size_t place = 0; place < stream_length; ++place) {
    const Message message = co_await session.peer.receive();
    bench::check_number("the size of a message", message.size(), size_in_stream(place));
    bench::check_pattern(message, place);
  }
}

Task<> streams(Session& session) {
  co_await session.ask(Kind::echo, stream_length);
  co_await when_all(send_stream(session), receive_stream(session));
}

// One-sided operations.

Task<> writes(Session& session, std::size_t size) {
  for (const bool adopted : both_kinds_of_memory) {
    co_await session.open(adopted ? Kind::grant_adopted : Kind::grant, size);
    const Buffer from = session.buffer(size, adopted);
    co_await session.peer.write(from, session.remote);
    note_write(session, from);
    co_await session.verify();
  }
}

Task<> read_all(Session& session, bool adopted) {
  const Buffer into = session.buffer(session.remote.size(), adopted);
  co_await session.peer.read(into, session.remote);
  expect_equal(into.bytes(), session.expected());
}

Task<> reads(Session& session, std::size_t size) {
  for (const bool adopted : both_kinds_of_memory) {
    co_await session.open(adopted ? Kind::grant_adopted : Kind::grant, size);
    co_await read_all(session, adopted);
  }
}

Task<> writes_and_reads_lists(Session& session) {
  constexpr std::size_t count = 100;
  constexpr std::size_t each = 99;
  co_await session.open(Kind::grant, count * each);
  const Buffer local = session.buffer(count * each);
  std::vector<Range> ranges;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t offset = (count - 1 - i) * each;
    ranges.push_back({local.slice(i * each, each), session.remote.slice(offset, each)});
    note_write(session, ranges.back().local, offset);
  }
  co_await session.peer.write(ranges);
  co_await session.verify();
  const std::vector written(local.bytes().begin(), local.bytes().end());
  std::ranges::fill(local.bytes(), std::byte{});
  co_await session.peer.read(ranges);
  expect_equal(local.bytes(), written);
}

Task<> writes_with_a_notice(Session& session) {
  co_await session.open(Kind::grant, 16 * page);
  const Buffer from = session.buffer(16 * page);
  const auto notice = Request{Kind::checksum, 0}.encode();
  co_await session.peer.write(from, session.remote, notice);
  note_write(session, from);
  const Message sum = co_await session.peer.receive();
  co_await session.ask(Kind::checksum);
  const Message later = co_await session.peer.receive();
  if (!std::ranges::equal(sum.bytes(), later.bytes())) throw std::runtime_error("the notice overtook its data");
  co_await session.verify();
}

Task<> writes_unconfirmed(Session& session) {
  co_await session.open(Kind::grant, page);
  const Buffer from = session.buffer(page);
  co_await session.peer.write(from, session.remote, {.unconfirmed = true});
  note_write(session, from);
  co_await session.verify();
}

/// The read sees the write before it, and not the fenced one after it.
Task<> keeps_order_in_a_batch(Session& session) {
  constexpr std::size_t size = 64 * page;
  co_await session.open(Kind::grant, size);
  const Buffer first = session.buffer(size);
  const Buffer seen = session.buffer(size);
  const Buffer second = session.buffer(8);
  Batch batch = session.peer.batch();
  batch.write(first, session.remote).read(seen, session.remote);
  batch.write(second, session.remote.slice(size - 8, 8), {.fenced = true});
  co_await batch.post();
  expect_equal(seen.bytes(), first.bytes());
  note_write(session, first);
  note_write(session, second, size - 8);
  co_await session.verify();
}

Task<> changes_atomically(Session& session, bool swaps) {
  co_await session.open(Kind::grant, 8);
  if (!session.peer.capabilities().atomics || !session.server.atomics) throw Skipped("a device has no atomics");
  std::uint64_t word = 0;
  std::memcpy(&word, session.expected().data(), 8);
  // The second compare-swap does not match, and so changes nothing.
  const std::uint64_t original = word;
  constexpr std::uint64_t operand = 0x0102'0304'0506'0708;
  for (std::uint64_t round = 0; round < 2; ++round) {
    auto operation = swaps ? session.peer.compare_swap(session.remote, original, operand + round)
                           : session.peer.fetch_add(session.remote, operand);
    const std::uint64_t before = co_await operation;
    bench::check_number("the word's earlier value", before, word);
    word = swaps ? operand : word + operand;
  }
  std::memcpy(session.expected().data(), &word, 8);
  co_await session.verify();
}

// Grants.

Task<> expect_closed(Session& session, Remote remote, std::string_view what) {
  const Buffer into = session.buffer(remote.size());
  const std::vector before(into.bytes().begin(), into.bytes().end());
  const Result<> result = co_await session.peer.read(into, remote).as_result();
  expect_refusal(result, what);
  expect_equal(into.bytes(), before);
}

Task<> revokes(Session& session, Kind kind) {
  co_await session.open(kind, page);
  co_await read_all(session, false);
  co_await session.ask(Kind::revoke);
  co_await session.peer.receive();
  co_await expect_closed(session, session.remote, "a read with a revoked key");
}

Task<> gives_new_keys(Session& session, Kind kind) {
  co_await session.open(kind, page);
  const Remote old = session.remote;
  co_await session.open(kind, page);
  co_await read_all(session, false);
  co_await expect_closed(session, old, "a read with the key of an earlier grant");
}

Task<> checks_bounds(Session& session) {
  co_await session.open(Kind::grant, page);
  const Remote beyond(session.remote.address() + page, 1, session.remote.key());
  co_await expect_closed(session, beyond, "a read past the end of a grant");
}

Task<> checks_rights(Session& session) {
  co_await session.open(Kind::grant_read_only, page);
  const Buffer from = session.buffer(page);
  const Result<> result = co_await session.peer.write(from, session.remote).as_result();
  expect_refusal(result, "a write to a read-only grant");
}

Task<> keeps_grants_private(Session& session) {
  co_await session.open(Kind::grant, page);
  if (!session.server.private_grants) throw Skipped("the server's grants are registrations");
  const Connection first = std::move(session.peer);
  co_await session.connect();
  co_await expect_closed(session, session.remote, "a read with another connection's key");
}

// Deadlines and ends.

Task<> times_a_receive_out(Session& session) {
  const Result<Message> result = co_await session.peer.receive().within(10ms).as_result();
  expect_error(result, Errc::timed_out, "a receive with no message");
  co_await sends(session, 8);
}

Task<> cancels_a_receive(Session& session) {
  std::stop_source source;
  session.context.post([source]() mutable { source.request_stop(); });
  auto receive = session.peer.receive().until(source.get_token());
  const Result<Message> result = co_await receive.as_result();
  expect_error(result, Errc::cancelled, "a receive with no message");
  co_await sends(session, 8);
}

Task<> times_a_send_out(Session& session) {
  const Buffer message = session.buffer(largest);
  co_await session.ask(Kind::stall);
  Result<> result;
  while (result) result = co_await session.peer.send(message).within(50ms).as_result();
  expect_error(result, Errc::timed_out, "a send");
}

Task<> closes(Session& session) {
  co_await sends(session, 8);
  co_await session.peer.close();
  const Result<> result = co_await session.peer.send(Bytes()).as_result();
  expect_error(result, Errc::closed, "a send after the close");
}

Task<> gets_all_before_a_close(Session& session) {
  constexpr std::size_t count = 100;
  co_await session.ask(Kind::send_and_close, count);
  for (std::size_t place = 0; place < count; ++place) {
    const Message message = co_await session.peer.receive();
    bench::check_number("the size of a message", message.size(), place);
    bench::check_pattern(message, place);
  }
  co_await session.peer.closed();
}

Task<> notices_an_abort(Session& session) {
  co_await session.ask(Kind::abort).as_result();
  const Result<> result = co_await session.peer.closed().as_result();
  expect_refusal(result, "a connection that the server aborted");
}

}  // namespace

std::vector<Check> all_checks() {
  std::vector<Check> checks;
  const auto add = [&](std::string name, auto check, auto... arguments) {
    checks.push_back({std::move(name), [=](Session& session) { return check(session, arguments...); }});
  };
  add("send 0 B", sends, std::size_t{0});
  for (const std::size_t size : size_classes) add("send " + format_size(size), sends, size);
  add("send a list, receive in place", gathers_and_receives_in_place);
  add("send a stream", streams);
  for (const std::size_t size : size_classes) add("write " + format_size(size), writes, size);
  for (const std::size_t size : size_classes) add("read " + format_size(size), reads, size);
  add("write and read lists", writes_and_reads_lists);
  add("write with a notice", writes_with_a_notice);
  add("write unconfirmed", writes_unconfirmed);
  add("batch with a fence", keeps_order_in_a_batch);
  add("fetch-add", changes_atomically, false);
  add("compare-swap", changes_atomically, true);
  add("revoke a grant", revokes, Kind::grant);
  add("revoke a read-only grant", revokes, Kind::grant_read_only);
  add("revoke a share", revokes, Kind::share);
  add("grant the same memory again", gives_new_keys, Kind::grant);
  add("share the same memory again", gives_new_keys, Kind::share);
  add("bounds of a grant", checks_bounds);
  add("rights of a grant", checks_rights);
  add("privacy of a grant", keeps_grants_private);
  add("deadline of a receive", times_a_receive_out);
  add("deadline of a send", times_a_send_out);
  add("cancel a receive", cancels_a_receive);
  add("close", closes);
  add("close by the peer", gets_all_before_a_close);
  add("abort by the peer", notices_an_abort);
  return checks;
}

}  // namespace yonder::cli::check
