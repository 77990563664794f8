// Random commands on two endpoints, against a model. A failure prints its seed and the shortest list that it shrank
// to. RC_PARAMS="seed=N" repeats a run.
#include "faults/model.hpp"

#include <rapidcheck.h>

#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(RandomCommands, Pair, on_every_transport());

/// Deals a random number out to the fields. Most commands are transfers, and most of those have no twist, unless
/// the connection survives it.
Command command_from(std::uint64_t number, bool survive_deadlines) {
  const auto take = [&number](std::uint32_t choices) {
    return static_cast<std::uint32_t>(std::exchange(number, number / choices) % choices);
  };
  const std::uint32_t kind = take(29);
  const std::uint32_t twist = take(24);
  const std::uint32_t place = take(8);
  // Small offsets and sizes half of the time, so that transfers overlap and take the short paths.
  const std::uint32_t offset = take(take(2) == 0 ? 64 : 1 << 16);
  const std::uint32_t size = take(take(2) == 0 ? 128 : 1 << 16);
  return {.kind = static_cast<Command::Kind>(kind < 25 ? kind % 5 : kind - 20),
          .twist = static_cast<Command::Twist>(twist >= 21         ? twist - 20
                                               : survive_deadlines ? twist % 3
                                                                   : 0),
          .place = place,
          .offset = offset,
          .size = size};
}

void check_against_the_model(Transport transport, bool survive_deadlines) {
  const auto check = [=] {
    const auto numbers = rc::gen::container<std::vector<std::uint64_t>>(
        rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()));
    const auto property = [&] {
      std::vector<Command> commands;
      for (const std::uint64_t number : *numbers) commands.push_back(command_from(number, survive_deadlines));
      for (const Command& command : commands) RC_LOG() << command << '\n';
      const std::string difference = first_difference(transport, survive_deadlines, commands);
      if (!difference.empty()) RC_FAIL(difference);
    };
    rc::detail::TestParams parameters = rc::detail::configuration().testParams;
    parameters.maxSuccess = static_cast<int>(scaled(full_size() ? 2000 : 100));
    const rc::detail::TestResult result =
        rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
    if (result.is<rc::detail::SuccessResult>()) return;
    std::ostringstream report;
    rc::detail::printResultMessage(result, report);
    ADD_FAILURE() << "with seed=" << parameters.seed << ": " << report.str();
  };
  play({{"process", check}}, 300s);
}

TEST_P(RandomCommands, LeaveBothMemoriesAsTheModelSays) { check_against_the_model(GetParam().transport, false); }
TEST_P(RandomCommands, DoSoWhenConnectionsSurviveDeadlines) { check_against_the_model(GetParam().transport, true); }

}  // namespace
}  // namespace yonder::test
