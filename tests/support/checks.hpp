// Checks of how operations end. They are functions, not macros, because those compile several times faster.
#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ostream>
#include <source_location>
#include <string_view>
#include <vector>

#include "support/environment.hpp"
#include "yonder/operation.hpp"
#include "yonder/state.hpp"

namespace yonder {

// GoogleTest finds these by name.
void PrintTo(Errc code, std::ostream* stream);
void PrintTo(State state, std::ostream* stream);
void PrintTo(Transport transport, std::ostream* stream);

}  // namespace yonder

namespace yonder::test {

using Place = std::source_location;

inline Errc errc_of(const Error& error) { return static_cast<Errc>(error.code().value()); }

// How something ended, as an Error whose code is `ok` after a success.
inline Error ending_of(const Error& error) { return error; }
inline Error ending_of(const std::optional<Error>& error) { return error.value_or(Error(Errc::ok, "no error")); }

template <class T>
Error ending_of(const Result<T>& result) {
  return result ? Error(Errc::ok, "it succeeded") : result.error();
}

template <class T>
Error ending_of(Operation<T> operation) {
  return ending_of(operation.result());
}

template <std::invocable Call>
Error ending_of(const Call& call) {
  try {
    static_cast<void>(call());
    return {Errc::ok, "it threw nothing"};
  } catch (const Error& error) {
    return error;
  }
}

Error check_code(const Error& ending, std::initializer_list<Errc> codes, Place place);

/// Checks the code of an error, a result, an operation (which it waits for) or a call that throws. Gives the error.
template <class Subject>
Error expect_error(Subject&& subject, std::initializer_list<Errc> codes, Place place = Place::current()) {
  return check_code(ending_of(std::forward<Subject>(subject)), codes, place);
}

template <class Subject>
Error expect_error(Subject&& subject, Errc code, Place place = Place::current()) {
  return check_code(ending_of(std::forward<Subject>(subject)), {code}, place);
}

template <class Subject>
void expect_success(Subject&& subject, Place place = Place::current()) {
  check_code(ending_of(std::forward<Subject>(subject)), {Errc::ok}, place);
}

void check_harmless(const Error& ending, Errc code, Place place);

/// Checks for a failure that says that nothing was started and nothing else is broken.
template <class Subject>
void expect_harmless(Subject&& subject, Errc code, Place place = Place::current()) {
  check_harmless(ending_of(std::forward<Subject>(subject)), code, place);
}

/// Checks for `remote_access`, or for any failure on a device that cannot tell.
void expect_access_refused(Transport transport, const Error& ending, Place place = Place::current());

void expect_mentions(std::string_view text, std::string_view part, Place place = Place::current());
/// Checks that no more than `allowed` has passed since `start`.
void expect_within(Clock::time_point start, std::chrono::milliseconds allowed, Place place = Place::current());

/// Starts operations and collects their results. A second result for one of them fails the test.
class Results {
 public:
  Results();

  template <class T>
  void start(Operation<T> operation) {
    const std::size_t index = add();
    operation.then([record = record_, index](const Result<T>& result) { note(*record, index, ending_of(result)); });
  }

  /// `on_failure` runs before anything else can.
  template <class T, class OnFailure>
  void start(Operation<T> operation, OnFailure on_failure) {
    operation.then([record = record_, index = add(), on_failure](const Result<T>& result) {
      if (!result) on_failure();
      note(*record, index, ending_of(result));
    });
  }

  [[nodiscard]] std::size_t ended() const;
  [[nodiscard]] bool all_ended() const;
  [[nodiscard]] std::size_t count(Errc code) const;
  /// By the order of their starts. Throws if it has not ended.
  [[nodiscard]] Error operator[](std::size_t index) const;
  /// By the order of their ends.
  [[nodiscard]] const std::vector<Error>& failures() const;

 private:
  struct Record;
  std::size_t add();
  static void note(Record& record, std::size_t index, const Error& ending);

  std::shared_ptr<Record> record_;
};

}  // namespace yonder::test
