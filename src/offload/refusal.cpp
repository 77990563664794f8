#include "offload/refusal.hpp"

#include <algorithm>
#include <array>

#include "base/errors.hpp"
#include "offload/format.hpp"

namespace yonder::offload {
namespace {

/// Tells a status in `Error::native` from an errno or a device's code.
constexpr int native_mark = 0x4F46 << 16;

struct Meaning {
  Status status;
  std::string_view name;
  Errc code;
  std::string_view explanation;
};

constexpr std::array<Meaning, 19> meanings{{
    {Status::ok, "ok", Errc::ok, ""},
    {Status::unknown_operation, "unknown_operation", Errc::unsupported, "the plugin has no such operation"},
    {Status::unknown_plugin, "unknown_plugin", Errc::unsupported, "the worker has no such plugin"},
    {Status::unknown_key, "unknown_key", Errc::invalid_argument, "the target has no region with this key"},
    {Status::out_of_range, "out_of_range", Errc::invalid_argument,
     "a range leaves its region, or a word is not aligned to 8"},
    {Status::access_denied, "access_denied", Errc::invalid_argument,
     "the region was registered without this right"},
    {Status::bad_count, "bad_count", Errc::invalid_argument, "there are no pieces, or too many"},
    {Status::bad_length, "bad_length", Errc::invalid_argument, "a length is zero, too large or inconsistent"},
    {Status::foreign_queue, "foreign_queue", Errc::invalid_argument, "the queue is another's, or is gone"},
    {Status::bad_token, "bad_token", Errc::rejected, "the ticket admits to no queue of this worker"},
    {Status::queue_taken, "queue_taken", Errc::rejected, "the queue has its initiator already"},
    {Status::id_taken, "id_taken", Errc::rejected, "the worker has a client with this id already"},
    {Status::log_full, "log_full", Errc::limit_reached, "the record does not fit in what is left of the log"},
    {Status::conflict, "conflict", Errc::invalid_state, "somebody else kept changing the memory"},
    {Status::not_found, "not_found", Errc::invalid_argument, "there is no such entry"},
    {Status::unsupported, "unsupported", Errc::unsupported, "the worker's way to the target has no atomics"},
    {Status::limit_reached, "limit_reached", Errc::limit_reached, "a limit of the worker's has been reached"},
    {Status::target_lost, "target_lost", Errc::peer_lost, "the worker has lost the target"},
    {Status::worker_failed, "worker_failed", Errc::system, "the worker could not get memory, or use it"},
}};

const Meaning* meaning_of(Status status) noexcept {
  const auto* found = std::ranges::find(meanings, status, &Meaning::status);
  return found == meanings.end() ? nullptr : found;
}

}  // namespace

std::string to_string(Status status) {
  const Meaning* meaning = meaning_of(status);
  return meaning != nullptr ? std::string(meaning->name) : fmt::format("status {}", static_cast<int>(status));
}

std::optional<Status> status_of(const Error& error) noexcept {
  if ((error.native() & ~0xFFFF) != native_mark) return {};
  return static_cast<Status>(error.native() & 0xFFFF);
}

Error refusal(Status status, std::string_view explanation) {
  const Meaning* meaning = meaning_of(status);
  if (explanation.empty()) explanation = meaning != nullptr ? meaning->explanation : "the plugin refused it";
  const Error error(meaning != nullptr ? meaning->code : Errc::rejected,
                    fmt::format("{}: {}", to_string(status), printable(explanation.substr(0, max_explanation))),
                    Scope::operation, native_mark | static_cast<int>(status));
  const bool untouched = meaning != nullptr && status != Status::target_lost && status != Status::worker_failed;
  return error.with(untouched ? Outcome::not_started : Outcome::unknown);
}

}  // namespace yonder::offload
