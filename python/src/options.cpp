#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>

#include "base/errors.hpp"
#include "pin.hpp"

namespace yonder::python {
namespace {

struct Option {
  const char* name;
  nb::handle value;

  [[nodiscard]] std::string complaint(std::string_view wanted) const {
    return fmt::format("{} must be {}, not {}", name, wanted, nb::repr(value).c_str());
  }
  [[noreturn]] void refuse(std::string_view wanted) const {
    throw Error(Errc::invalid_argument, complaint(wanted));
  }

  template <class T>
  [[nodiscard]] T as(std::string_view wanted) const {
    T converted{};
    if (!nb::try_cast(value, converted)) throw nb::type_error(complaint(wanted).c_str());
    return converted;
  }
};

void assign(bool& field, const Option& option) { field = option.as<bool>("True or False"); }
void assign(std::string& field, const Option& option) { field = option.as<std::string>("a string"); }

template <std::unsigned_integral T>
void assign(T& field, const Option& option) {
  const std::string wanted = fmt::format("a whole number from 0 to {}", std::numeric_limits<T>::max());
  if (PyIndex_Check(option.value.ptr()) == 0) throw nb::type_error(option.complaint(wanted).c_str());
  if (!nb::try_cast(option.value, field)) option.refuse(wanted);
}

template <class Rep, class Period>
void assign(std::chrono::duration<Rep, Period>& field, const Option& option) {
  constexpr std::chrono::duration<double> century = std::chrono::years(100);
  const std::chrono::duration<double> time(option.as<double>("a number of seconds"));
  if (!(time.count() >= 0)) option.refuse("0 or more seconds");
  // Rounded up, since 0 often means never; but 0.1 s is not to become 101 ms.
  const auto exact = std::chrono::round<std::chrono::nanoseconds>(std::min(time, century));
  field = std::chrono::ceil<std::chrono::duration<Rep, Period>>(exact);
}

template <class T>
void assign(std::optional<T>& field, const Option& option) {
  option.value.is_none() ? field.reset() : assign(field.emplace(), option);
}

void assign(FileName& field, const Option& option) {
  if (option.value.is_none()) return;
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(option.value.ptr(), static_cast<void*>(&encoded)) == 0) throw nb::python_error();
  field.bytes = nb::steal<nb::bytes>(encoded).c_str();
  if (field.bytes.empty()) option.refuse("a path or None");
}

void assign(std::vector<std::byte>& field, const Option& option) {
  const Pin pin(option.value, Use::source);
  field.assign(pin.bytes().begin(), pin.bytes().end());
}

void assign(std::vector<SizeClass>& field, const Option& option) {
  field.clear();
  for (const auto& [size, minimum, maximum] :
       option.as<std::vector<std::array<std::size_t, 3>>>("a list of SizeClass(size, minimum, maximum)")) {
    field.push_back({size, minimum, maximum});
  }
}

/// The names are in the order of the enumerators.
template <class Enum>
void choose(Enum& field, const Option& option, std::initializer_list<std::string_view> names) {
  const std::string wanted = fmt::format("one of '{}'", fmt::join(names, "', '"));
  const auto* found = std::ranges::find(names, option.as<std::string>(wanted));
  if (found == names.end()) option.refuse(wanted);
  field = static_cast<Enum>(found - names.begin());
}

void assign(Mode& field, const Option& option) { choose(field, option, {"managed", "plain"}); }
void assign(Standby& field, const Option& option) { choose(field, option, {"when_away", "always", "off"}); }
void assign(GrantMethod& field, const Option& option) {
  choose(field, option, {"automatic", "window", "registration"});
}
void assign(PcieOrdering& field, const Option& option) { choose(field, option, {"strict", "relaxed"}); }

class OptionReader {
 public:
  explicit OptionReader(const nb::dict& given) : left_(nb::steal<nb::dict>(PyDict_Copy(given.ptr()))) {}

  template <class T>
  void operator()(const char* name, T& field) {
    names_.emplace_back(name);
    if (left_.contains(name)) assign(field, {name, left_.attr("pop")(name)});
  }

  void finish() const {
    if (left_.size() == 0) return;
    const std::string message = fmt::format("there is no option {} here; there are: {}",
                                            nb::repr(left_.keys()[0]).c_str(), fmt::join(names_, ", "));
    throw nb::type_error(message.c_str());
  }

 private:
  nb::dict left_;
  std::vector<std::string_view> names_;
};

}  // namespace

#define YONDER_READ(options, name) read(#name, (options).name)

Settings::Settings(const nb::dict& given, bool listens) {
  ConnectionOptions& connection = options.connection;
  connection.survive_deadlines = true;
  OptionReader read(given);
  YONDER_READ(connection, mode);
  YONDER_READ(connection, send_depth);
  YONDER_READ(connection, receive_depth);
  YONDER_READ(connection, receive_size);
  YONDER_READ(connection, list_length);
  YONDER_READ(connection, max_message_size);
  // A larger message cannot be streamed, and with `survive_deadlines` one that is fetched has to be copied first.
  constexpr std::uint64_t largest_streamed_by_default = 64 << 20;
  connection.max_held_bytes =
      std::max(connection.max_held_bytes, 2 * std::min(connection.max_message_size, largest_streamed_by_default));
  YONDER_READ(connection, max_held_bytes);
  YONDER_READ(connection, connect_timeout);
  YONDER_READ(connection, keepalive);
  YONDER_READ(*this, private_data);
  YONDER_READ(*this, source);
  YONDER_READ(connection, reserved_port);
  YONDER_READ(connection, allow_shm);
  YONDER_READ(*this, device);
  YONDER_READ(connection, survive_deadlines);
  YONDER_READ(*this, key_file);
  YONDER_READ(connection.tuning, crc);
  YONDER_READ(connection.tuning, retry_count);
  YONDER_READ(connection.tuning, rnr_retry_count);
  YONDER_READ(connection.tuning, rnr_timer);
  YONDER_READ(connection.tuning, path_mtu);
  YONDER_READ(connection.tuning, traffic_class);
  YONDER_READ(connection.tuning, service_level);
  YONDER_READ(connection.tuning, receive_wait);
  YONDER_READ(connection.tuning, ack_timeout);
  if (listens) {
    YONDER_READ(options, manual_accept);
    YONDER_READ(options, backlog);
    YONDER_READ(options, max_connections);
    YONDER_READ(options, max_handshakes);
    YONDER_READ(options, handshake_timeout);
    YONDER_READ(options, shared_receives);
  }
  read.finish();
  connection.private_data = private_data;
  connection.source = source;
  connection.device = device;
  connection.key_file = key_file.bytes;
}

DomainSettings::DomainSettings(const nb::dict& given) {
  OptionReader read(given);
  YONDER_READ(options, max_pool_bytes);
  YONDER_READ(options, grants);
  YONDER_READ(*this, size_classes);
  YONDER_READ(options, max_unused_bytes);
  YONDER_READ(options, prefault);
  YONDER_READ(options, huge_pages);
  YONDER_READ(options, statistics_socket);
  YONDER_READ(*this, statistics_prefix);
  YONDER_READ(options, expose_pool_to_other_users);
  YONDER_READ(options, pcie_ordering);
  read.finish();
  options.size_classes = size_classes;
  options.statistics_prefix = statistics_prefix;
}

ContextOptions context_options(const nb::dict& given) {
  ContextOptions options;
  OptionReader read(given);
  YONDER_READ(options, standby);
  YONDER_READ(options, spin);
  read.finish();
  return options;
}

#undef YONDER_READ

}  // namespace yonder::python
