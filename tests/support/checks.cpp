#include "support/checks.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace yonder {

void PrintTo(Errc code, std::ostream* stream) { *stream << '"' << make_error_code(code).message() << '"'; }
void PrintTo(State state, std::ostream* stream) { *stream << to_string(state); }
void PrintTo(Transport transport, std::ostream* stream) { *stream << to_string(transport); }

}  // namespace yonder

namespace yonder::test {
namespace {

void fail(Place place, const testing::Message& message) {
  ADD_FAILURE_AT(place.file_name(), static_cast<int>(place.line())) << message;
}

}  // namespace

Error check_code(const Error& ending, std::initializer_list<Errc> codes, Place place) {
  if (std::ranges::count(codes, errc_of(ending)) == 0) {
    fail(place, testing::Message() << "expected " << testing::PrintToString(codes) << ", but got "
                                   << testing::PrintToString(errc_of(ending)) << ": " << ending.what());
  }
  return ending;
}

void check_harmless(const Error& ending, Errc code, Place place) {
  check_code(ending, {code}, place);
  if (ending.outcome() != Outcome::not_started) {
    fail(place, testing::Message() << "it does not say not_started: " << ending.what());
  }
  if (ending.scope() != Scope::operation) {
    fail(place, testing::Message() << "it says that more than the operation is broken: " << ending.what());
  }
}

void expect_access_refused(Transport transport, const Error& ending, Place place) {
  if (reports_remote_errors(transport)) {
    check_code(ending, {Errc::remote_access}, place);
  } else {
    check_code(ending, {Errc::remote_access, Errc::peer_lost, Errc::closed, Errc::flushed}, place);
  }
}

void expect_mentions(std::string_view text, std::string_view part, Place place) {
  if (text.find(part) != std::string_view::npos) return;
  fail(place, testing::Message() << '"' << text << "\" does not mention \"" << part << '"');
}

void expect_within(Clock::time_point start, std::chrono::milliseconds allowed, Place place) {
  const auto taken = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
  if (taken <= allowed) return;
  fail(place, testing::Message() << "it took " << taken.count() << " ms of at most " << allowed.count());
}

struct Results::Record {
  std::vector<std::optional<Error>> endings;
  std::vector<Error> failures;
  std::size_t ended = 0;
};

Results::Results() : record_(std::make_shared<Record>()) {}

std::size_t Results::ended() const { return record_->ended; }

bool Results::all_ended() const { return record_->ended == record_->endings.size(); }

std::size_t Results::count(Errc code) const {
  if (code == Errc::ok) return record_->ended - record_->failures.size();
  return static_cast<std::size_t>(std::ranges::count(record_->failures, code, errc_of));
}

Error Results::operator[](std::size_t index) const {
  const std::optional<Error>& ending = record_->endings.at(index);
  if (!ending) throw std::logic_error("operation " + std::to_string(index) + " has not ended");
  return *ending;
}

const std::vector<Error>& Results::failures() const { return record_->failures; }

std::size_t Results::add() {
  record_->endings.emplace_back();
  return record_->endings.size() - 1;
}

void Results::note(Record& record, std::size_t index, const Error& ending) {
  ASSERT_FALSE(record.endings[index].has_value()) << "operation " << index << " got a second result";
  record.endings[index] = ending;
  ++record.ended;
  if (errc_of(ending) != Errc::ok) record.failures.push_back(ending);
}

}  // namespace yonder::test
