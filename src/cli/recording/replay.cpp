#include <fmt/core.h>

#include <algorithm>

#include "cli/admission.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/recording/player.hpp"
#include "cli/status.hpp"

namespace yonder::cli::recording {
namespace {

ConnectionOptions replay_connection(const ReplayOptions& options, const Survey& survey) {
  // With room to spare, a message that has grown can still be shown. Some devices end a connection whose Send finds
  // no receive, so there are enough for a recorded burst.
  const std::uint32_t size = std::clamp(2 * survey.largest_expected, 64U << 10, largest_message);
  const std::uint32_t most = std::clamp((256U << 20) / size, 1U, 256U);
  return {.mode = Mode::plain,
          .send_depth = 16,
          .receive_depth = std::min(std::max(survey.longest_expected_run + 1, (2U << 20) / size), most),
          .receive_size = size,
          .connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout),
          .private_data = survey.private_data};
}

Connection meet_peer(Context& context, const ReplayOptions& options, const ConnectionOptions& connecting) {
  if (options.server) return finish(context, context.connect(options.server->to_string(), connecting));
  return accept_one(context, *options.listen, connecting, [](Bytes private_data) -> std::string_view {
    return is_managed_greeting(private_data) ? "this is yonder replay, which speaks only plain mode" : "";
  });
}

JsonValue number_or_null(std::optional<std::uint64_t> number) { return number ? JsonValue(*number) : nullptr; }

void report(const ReplayOptions& options, const Survey& survey, const Verdict& verdict) {
  const std::optional<Difference>& difference = verdict.difference;
  const std::uint64_t message = verdict.sent + verdict.received + 1;
  if (options.json) {
    JsonFields fields{{"role", name_of(options.role())},
                      {"connection", std::uint64_t{survey.connection}},
                      {"sent", verdict.sent},
                      {"received", verdict.received},
                      {"cut", survey.cut.has_value()},
                      {"same", !difference}};
    if (difference) {
      fields.emplace_back("difference", difference->kind);
      fields.emplace_back("message", message);
      fields.emplace_back("packet", verdict.packet);
      fields.emplace_back("byte", number_or_null(difference->byte));
      fields.emplace_back("text", std::string_view(difference->text));
    }
    print_json(fields);
  } else if (difference) {
    print_line(terminal_text(fmt::format("connection {} differs at message {} (packet {}): {}", survey.connection,
                                         message, verdict.packet, difference->text)));
  } else {
    print_line(fmt::format("played the {} of connection {}: sent {}, received {}, {}", name_of(options.role()),
                           survey.connection, verdict.sent, verdict.received,
                           options.no_compare ? "not compared" : "no difference"));
  }
}

int play_and_report(const ReplayOptions& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  const Survey found = survey(options);
  for (const std::string& note : found.notes) print_note(note);
  if (found.cut) print_note(*found.cut + "; playing as far as the last whole message");

  Player player(context, options, found, meet_peer(context, options, replay_connection(options, found)));
  const Verdict verdict = context.run(player.run());
  report(options, found, verdict);
  return verdict.difference || found.cut ? exit_failed : exit_done;
}

}  // namespace

int run_replay(const ReplayOptions& options) {
  return fail_if_interrupted([&] { return play_and_report(options); });
}

}  // namespace yonder::cli::recording
