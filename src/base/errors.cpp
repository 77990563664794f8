#include "base/errors.hpp"

#include <sys/resource.h>

#include <array>
#include <new>

namespace yonder {
namespace {

const char* describe(Errc code) noexcept {
  switch (code) {
    case Errc::ok: return "success";
    case Errc::invalid_argument: return "invalid argument";
    case Errc::invalid_state: return "not allowed in this state";
    case Errc::unsupported: return "not supported";
    case Errc::no_device: return "no RDMA device";
    case Errc::name_not_found: return "name not found";
    case Errc::refused: return "connection refused";
    case Errc::rejected: return "connection rejected";
    case Errc::unreachable: return "peer unreachable";
    case Errc::address_in_use: return "address in use";
    case Errc::timed_out: return "timed out";
    case Errc::cancelled: return "cancelled";
    case Errc::closed: return "connection closed";
    case Errc::peer_lost: return "peer lost";
    case Errc::peer_silent: return "peer silent";
    case Errc::protocol: return "protocol error";
    case Errc::remote_access: return "remote access refused";
    case Errc::local_access: return "local buffer not accessible";
    case Errc::message_too_large: return "message too large";
    case Errc::receiver_not_ready: return "receiver not ready";
    case Errc::flushed: return "flushed after another failure";
    case Errc::queue_full: return "queue full";
    case Errc::limit_reached: return "limit reached";
    case Errc::out_of_memory: return "out of memory";
    case Errc::device_failure: return "device failure";
    case Errc::system: return "system call failed";
  }
  return "unknown error";
}

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "yonder"; }
  [[nodiscard]] std::string message(int code) const override { return describe(static_cast<Errc>(code)); }
};

struct Diagnosis {
  Errc code;
  std::string fix;
};

Diagnosis diagnose(int number) {
  switch (number) {
    case ECONNREFUSED: return {Errc::refused, "check that the server is running, and its address and port"};
    case ENETUNREACH:
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETDOWN: return {Errc::unreachable, "check the address, the routes and the firewall"};
    case EADDRINUSE: return {Errc::address_in_use, "stop what uses the port or choose another; 0 picks a free one"};
    case EADDRNOTAVAIL: return {Errc::system, "use an address that this host has"};
    case ETIMEDOUT: return {Errc::peer_silent, "check the peer's host and the link"};
    case ECONNRESET:
    case EPIPE: return {Errc::peer_lost, "the peer died or dropped the connection"};
    case EMFILE: {
      rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit);
      return {Errc::limit_reached,
              fmt::format("the limit is {} descriptors: raise it with ulimit -n", limit.rlim_cur)};
    }
    case ENFILE: return {Errc::limit_reached, "the system is out of descriptors: raise fs.file-max"};
    case ENOMEM:
    case ENOBUFS: return {Errc::out_of_memory, "free some memory, or raise ulimit -v or vm.max_map_count"};
    default: return {Errc::system, ""};
  }
}

}  // namespace

const std::error_category& error_category() noexcept {
  // Never destroyed: errors are still made while the process exits.
  alignas(Category) static std::array<std::byte, sizeof(Category)> storage;
  static const Category* const category = new (storage.data()) Category;
  return *category;
}

Error::Error(Errc code, std::string_view message, Scope scope, int native) noexcept
    : native_(native), code_(code), scope_(scope) {
  try {
    if (!message.empty()) message_ = std::make_shared<const std::string>(message);
  } catch (const std::bad_alloc&) {
    message_.reset();
  }
}

const char* Error::what() const noexcept { return message_ ? message_->c_str() : describe(code_); }

Error Error::with(Scope scope) const noexcept {
  Error copy = *this;
  copy.scope_ = scope;
  return copy;
}

Error Error::with(Outcome outcome) const noexcept {
  Error copy = *this;
  copy.outcome_ = outcome;
  return copy;
}

Error Error::prefixed(std::string_view context) const noexcept {
  Error copy = *this;
  const Error longer = make_error(code_, "{}: {}", context, what());
  if (longer.message_) copy.message_ = longer.message_;
  return copy;
}

Error format_error(Errc code, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    return {code, fmt::vformat(format, arguments)};
  } catch (const std::exception&) {
    return {code, {}};
  }
}

Error system_error(std::string_view action, int number) noexcept {
  try {
    const Diagnosis diagnosis = diagnose(number);
    const std::string message = fmt::format("{}: {}{}{}", action, std::generic_category().message(number),
                                            diagnosis.fix.empty() ? "" : "; ", diagnosis.fix);
    return {diagnosis.code, message, Scope::operation, number};
  } catch (const std::exception&) {
    return {Errc::out_of_memory, {}, Scope::operation, number};
  }
}

Error current_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Errc::out_of_memory, {}};
  } catch (const std::system_error& error) {
    return system_error("a system call failed", error.code().value());
  } catch (const std::exception& error) {
    return {Errc::system, error.what()};
  } catch (...) {
    return {Errc::system, "an exception of unknown type"};
  }
}

std::string printable(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    if (letter >= ' ' && letter <= '~') {
      safe += letter;
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
    }
  }
  return safe;
}

}  // namespace yonder
