#include <limits>

#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/ping/command.hpp"
#include "cli/ping/protocol.hpp"
#include "cli/status.hpp"

namespace yonder::cli::ping {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A text that differs from round to round, and ends with the buffer's only NUL.
void compose(std::span<std::byte> bytes, std::uint64_t round) {
  std::string text = fmt::format("yonder-ping-{}: ", round);
  while (text.size() < bytes.size()) text += static_cast<char>('a' + (text.size() + round) % 26);
  text[bytes.size() - 1] = '\0';
  std::ranges::copy(std::as_bytes(std::span(text)).first(bytes.size()), bytes.begin());
}

class Client {
 public:
  Client(Context& context, Connection peer, const Options& options)
      : context_(context),
        options_(options),
        text_(context.allocate(options.size)),
        echo_(context.allocate(options.size)),
        peer_(std::move(peer)),
        server_(peer_.peer_name()),
        transport_(to_string(peer_.transport())) {}

  Task<> run() {
    text_grant_ = co_await peer_.grant(text_, Access::read).within(options_.timeout);
    echo_grant_ = co_await peer_.grant(echo_, Access::write).within(options_.timeout);
    const std::chrono::nanoseconds interval = options_.interval.value_or(options_.count ? 0s : 1s);
    while (rounds_ != options_.count) {
      if (rounds_ > 0 && interval > 0s) co_await context_.sleep(interval);
      co_await play_round();
    }
    // Every round has been answered, however the server takes its leave.
    std::ignore = co_await peer_.close().within(options_.timeout).as_result();
  }

  void summarize() const {
    if (rounds_ == 0) return;
    const double mean = total_us_ / static_cast<double>(rounds_);
    if (options_.json) {
      print_json({{"peer", server_},
                  {"transport", transport_},
                  {"size", options_.size},
                  {"rounds", rounds_},
                  {"min_us", least_us_},
                  {"mean_us", mean},
                  {"max_us", most_us_}});
    } else {
      print_line(fmt::format("{} {} with {} over {}, all verified: min {:.1f} us, mean {:.1f} us, max {:.1f} us",
                             rounds_, rounds_ == 1 ? "round" : "rounds", server_, transport_, least_us_, mean,
                             most_us_));
    }
  }

 private:
  Task<> play_round() {
    compose(text_.bytes(), rounds_);
    std::ranges::fill(echo_.bytes(), std::byte{0xff});
    const auto start = Clock::now();
    co_await offer(text_grant_);
    co_await offer(echo_grant_);
    const double took = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    if (!std::ranges::equal(text_.bytes(), echo_.bytes())) {
      throw std::runtime_error(fmt::format("round {}: {} wrote back other bytes than it read", rounds_, server_));
    }
    record(took);
  }

  Task<> offer(const Grant& grant) {
    const std::vector<std::byte> advertisement = encode_advertisement(grant.remote());
    co_await peer_.send(advertisement).within(options_.timeout);
    const Message go_ahead = co_await peer_.receive().within(options_.timeout);
    check_message(go_ahead);
  }

  void record(double took) {
    if (!options_.json) {
      print_line(fmt::format("{} bytes from {}: round {}, {:.1f} us", options_.size, server_, rounds_, took));
      if (options_.verbose) print_line("ping data: " + terminal_text(text_of(echo_.bytes())));
    }
    ++rounds_;
    total_us_ += took;
    least_us_ = std::min(least_us_, took);
    most_us_ = std::max(most_us_, took);
  }

  Context& context_;
  const Options& options_;
  Buffer text_;
  Buffer echo_;
  Connection peer_;
  Grant text_grant_;
  Grant echo_grant_;
  std::string server_;
  std::string_view transport_;
  std::uint64_t rounds_ = 0;
  double total_us_ = 0;
  double least_us_ = std::numeric_limits<double>::infinity();
  double most_us_ = 0;
};

}  // namespace

int run_client(const Options& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  ConnectionOptions connecting = connection_options();
  connecting.connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
  connecting.tuning.crc = options.crc;
  Client client(context, finish(context, context.connect(options.address->to_string(), connecting)), options);
  try {
    context.run(client.run());
  } catch (const std::exception&) {
    client.summarize();
    throw;
  }
  client.summarize();
  return exit_done;
}

}  // namespace yonder::cli::ping
