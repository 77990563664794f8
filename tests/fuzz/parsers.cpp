// The libFuzzer targets, one for each parser. YONDER_FUZZ names the one to run. A parser may refuse its input with
// an Error; what it accepts must survive being written and read again.
#include <cstdlib>
#include <map>

#include "connection/protocol/managed.hpp"
#include "soft/iwarp/mpa.hpp"
#include "soft/setup/introduction.hpp"
#include "soft/udp/header.hpp"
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

void fuzz_endpoint(Bytes input) {
  round_trip(
      input, [](Bytes text) { return rdma::Endpoint::parse(as_text(text)); },
      [](const rdma::Endpoint& endpoint) { return endpoint.to_string(); });
}

void fuzz_introduction(Bytes input) {
  const auto parsed = soft::Introduction::decode(input);
  require(!parsed || soft::Introduction::decode(parsed->encode()) == parsed);
}

void fuzz_datagram(Bytes input) {
  const auto header = soft::udp::Header::decode(input);
  if (!header) return;
  std::vector<std::byte> again(header->size());
  header->encode(again.data());
  require(again.size() <= input.size() && soft::udp::Header::decode(again) == header);
}

void fuzz_remote(Bytes input) { round_trip(input, Remote::decode, encode); }

void fuzz_managed(Bytes input) {
  round_trip(input, managed::Greeting::decode, encode);
  require(managed::decode_reason(input).find('\x1b') == std::string::npos);
  const auto header = managed::Header::decode(input);
  if (!header) return;
  std::vector<std::byte> again(input.begin(), input.end());
  header->encode(again.data());
  if (header->type == managed::Type::offer) {
    managed::Offer::decode(&input[managed::Header::size]).encode(&again[managed::Header::size]);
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

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::map<std::string_view, void (*)(Bytes)> targets{
      {"address", fuzz_address},   {"datagram", fuzz_datagram},
      {"endpoint", fuzz_endpoint}, {"introduction", fuzz_introduction},
      {"managed", fuzz_managed},   {"mpa", fuzz_mpa},
      {"remote", fuzz_remote},     {"stream", fuzz_stream}};
  static const char* const name = std::getenv("YONDER_FUZZ");
  targets.at(name == nullptr ? "stream" : name)(std::as_bytes(std::span(data, size)));
  return 0;
}
