// The libFuzzer targets, one for each parser. YONDER_FUZZ names the one to run. A parser may refuse its input with
// an Error; what it accepts must survive being written and read again.
#include <fmt/core.h>

#include <cstdlib>
#include <map>

#include "base/preshared_keys.hpp"
#include "cli/check/protocol.hpp"
#include "connection/protocol/managed.hpp"
#include "soft/iwarp/mpa.hpp"
#include "soft/setup/manual_hello.hpp"
#include "soft/shm/hello.hpp"
#include "soft/udp/header.hpp"
#include "unit/rdmap_end.hpp"
#include "unit/recorder.hpp"
#include "yonder/address.hpp"
#include "yonder/remote.hpp"

namespace {

using namespace yonder;
namespace iwarp = soft::iwarp;
namespace managed = detail::managed;

void require(bool holds) {
  if (!holds) std::abort();
}

template <class Parse, class Write>
void round_trip(Bytes input, Parse parse, Write write) {
  std::optional<decltype(parse(input))> parsed;
  try {
    parsed = parse(input);
  } catch (const Error&) {
    return;
  }
  const auto written = write(*parsed);
  require(parse(std::as_bytes(std::span(written))) == *parsed);
}

constexpr auto encode = [](const auto& parsed) { return parsed.encode(); };

void fuzz_address(Bytes input) {
  round_trip(
      input.first(std::min<std::size_t>(input.size(), 300)),
      [](Bytes text) { return Address::parse(as_text(text), 1); },
      [](const Address& address) { return address.to_string(); });
}

void fuzz_check(Bytes input) { round_trip(input, cli::check::Request::decode, encode); }

void fuzz_endpoint(Bytes input) {
  round_trip(
      input, [](Bytes text) { return rdma::Endpoint::parse(as_text(text)); },
      [](const rdma::Endpoint& endpoint) { return endpoint.to_string(); });
}

void fuzz_manual_hello(Bytes input) {
  const auto parsed = soft::ManualHello::decode(input);
  require(!parsed || soft::ManualHello::decode(parsed->encode()) == parsed);
}

void fuzz_datagram(Bytes input) {
  const auto header = soft::udp::Header::decode(input);
  if (!header) return;
  std::vector<std::byte> again(header->size());
  header->encode(again.data());
  require(again.size() <= input.size() && soft::udp::Header::decode(again) == header);
}

void fuzz_hello(Bytes input) { round_trip(input, soft::shm::Hello::decode, encode); }

void fuzz_file_message(Bytes input) {
  const auto parsed = soft::shm::FileMessage::decode(input);
  require(!parsed || soft::shm::FileMessage::decode(parsed->encode()) == parsed);
}

void fuzz_remote(Bytes input) { round_trip(input, Remote::decode, encode); }

void fuzz_managed(Bytes input) {
  round_trip(input, managed::Greeting::decode, encode);
  require(managed::decode_reason(input).find('\x1b') == std::string::npos);
  const auto header = managed::Header::decode(input);
  if (!header) return;
  std::vector<std::byte> again(input.begin(), input.end());
  header->encode(again.data());
  if (header->type == managed::Type::rendezvous) {
    managed::Rendezvous::decode(&input[managed::Header::size]).encode(&again[managed::Header::size]);
  }
  require(as_text(again) == as_text(input));
}

void fuzz_mpa(Bytes input) {
  for (const bool reply : {false, true}) {
    const auto parse = [&](Bytes bytes) {
      if (iwarp::StartFrame::missing(bytes, reply) > 0) throw Error(Errc::protocol, "cut");
      const auto frame = iwarp::StartFrame::decode(bytes, reply);
      const auto other = reply ? iwarp::make_request(false, 16, {}) : iwarp::make_reply(frame, false, 16, {});
      require(iwarp::settle(reply ? other : frame, reply ? frame : other, reply, 16).reads_out <= 16);
      return frame;
    };
    round_trip(input, parse, encode);
  }
}

/// DDP and RDMAP. The first byte chooses CRCs and where the stream is cut, which must make no difference.
void fuzz_stream(Bytes input) {
  if (input.empty()) return;
  const auto choice = static_cast<std::size_t>(input.front());
  const Bytes stream = input.subspan(1);
  iwarp::Recorder whole(choice % 2 == 1);
  iwarp::Recorder cut(choice % 2 == 1);
  whole.feed(stream);
  for (std::size_t at = 0, step = choice / 2 + 1; at < stream.size(); at += step) {
    cut.feed(stream.subspan(at, std::min(step, stream.size() - at)));
  }
  require(whole.frames == cut.frames && whole.fault == cut.fault);
  for (const auto& [segment, body] : whole.frames) {
    if (segment.verb == iwarp::Verb::terminate) require(iwarp::Terminate::decode(body).fault != soft::Fault::none);
  }
}

/// The code that acts on a peer's keys and lengths. The first byte chooses the terms and where the stream is cut.
/// Each region is an allocation of its own, so the address sanitizer sees a step outside it.
void fuzz_rdmap(Bytes input) {
  if (input.empty()) return;
  const auto choice = static_cast<std::size_t>(input.front());
  iwarp::Terms terms{.crc = choice % 8 == 7, .initiator = true, .reads_in = 4, .reads_out = 4};
  if (choice % 8 == 6) terms.proof_target = device::ProofTarget{};
  iwarp::RdmapEnd end(terms);
  end.drops = choice % 2 == 1;
  end.expose(1, 20'000, Access::read | Access::write | Access::atomic);
  const auto readable = end.expose(2, 100, Access::read);
  const auto source = end.expose(3, 100, Access::none);
  end.post_receive(end.expose(4, 16, Access::local_write));
  end.post_receive(end.expose(5, 20'000, Access::local_write));
  end.post(iwarp::work_of(rdma::Opcode::read), end.expose(6, 24, Access::local_write));
  end.post(iwarp::work_of(rdma::Opcode::write, 7), source);
  end.post(iwarp::work_of(rdma::Opcode::fetch_add), end.expose(7, 8, Access::local_write));
  soft::Work send = iwarp::work_of(rdma::Opcode::send);
  send.needs_proof = send.has_immediate = true;
  end.post(send, source);

  end.output(1 << 20);
  for (std::size_t at = 1; at < input.size() && !end.error;) {
    const std::size_t taken =
        end.input(input.subspan(at, std::min(choice < 128 ? choice + 1 : 50'000, input.size() - at)));
    if (taken == 0) break;
    at += taken;
    end.output(choice * 64);
  }
  end.rdmap.last_bytes();
  for (const auto& region : {readable, source}) {
    require(std::ranges::all_of(region.bytes, [](std::byte byte) { return byte == std::byte{0}; }));
  }
}

void fuzz_key_file(Bytes input) {
  std::optional<PresharedKeys> keys;
  try {
    keys.emplace(as_text(input));
  } catch (const Error&) {
    return;
  }
  std::string text;
  for (std::size_t i = 0; i < keys->size(); ++i) {
    for (const std::byte byte : (*keys)[i]) text += fmt::format("{:02x}", std::to_integer<int>(byte));
    text += '\n';
  }
  require(PresharedKeys(text) == *keys);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::map<std::string_view, void (*)(Bytes)> targets{{"address", fuzz_address},
                                                                   {"check", fuzz_check},
                                                                   {"datagram", fuzz_datagram},
                                                                   {"endpoint", fuzz_endpoint},
                                                                   {"file_message", fuzz_file_message},
                                                                   {"key_file", fuzz_key_file},
                                                                   {"manual_hello", fuzz_manual_hello},
                                                                   {"hello", fuzz_hello},
                                                                   {"managed", fuzz_managed},
                                                                   {"mpa", fuzz_mpa},
                                                                   {"rdmap", fuzz_rdmap},
                                                                   {"remote", fuzz_remote},
                                                                   {"stream", fuzz_stream}};
  static const char* const name = std::getenv("YONDER_FUZZ");
  targets.at(name == nullptr ? "stream" : name)(std::as_bytes(std::span(data, size)));
  return 0;
}
