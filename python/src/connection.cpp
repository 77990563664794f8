#include <algorithm>
#include <cstring>

#include "bindings.hpp"
#include "supply.hpp"

namespace yonder::python {
namespace {

using namespace nb::literals;

/// The library copies a message of this size anyway, so registering its memory would gain nothing.
constexpr std::size_t most_bytes_to_copy = 2 << 10;

/// A message, or the copy of one that had landed in the buffer of a cancelled `receive_into`.
struct Received {
  explicit Received(Message whole) noexcept : message(std::move(whole)) {}
  explicit Received(std::span<const std::byte> landed) : copy(landed.begin(), landed.end()) {}
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return copy.empty() ? message.bytes() : copy; }

  Message message;
  std::vector<std::byte> copy;
};

class ReceiveInto final : public TakerOf<Received, std::size_t> {
 public:
  ReceiveInto(Supply<Received>& supply, Connection& connection, Region into) noexcept
      : TakerOf(supply), connection_(connection), into_(std::move(into)) {}

  nb::object value() override { return nb::int_(size_); }

 private:
  Operation<std::size_t> ask() override { return connection_.receive_into(into_.buffer); }
  void keep(std::size_t size) noexcept override { size_ = size; }
  void keep_returned(Received& received) override {
    size_ = received.bytes().size();
    if (size_ > into_.buffer.size()) {
      throw make_error(Errc::message_too_large,
                       "the next message has {} bytes but the buffer only {}; it stays for the next receive", size_,
                       into_.buffer.size());
    }
    std::ranges::copy(received.bytes(), into_.buffer.data());
  }
  Received release() override { return Received(into_.buffer.bytes().first(size_)); }

  Connection& connection_;
  Region into_;
  std::size_t size_ = 0;
};

using Notice = std::optional<Pin>;

Notice notice_of(nb::handle notice) { return notice.is_none() ? Notice() : Notice(Pin(notice, Use::source)); }

struct Ranges {
  std::vector<Pin> pins;
  std::vector<Range> ranges;  ///< After the pins, so that they end first.
};

/// A copy, so that what the library checks is what it uses.
std::vector<std::uint64_t> offsets_of(nb::handle offsets) {
  const Pin pin(offsets, Use::source);
  std::vector<std::uint64_t> copy(pin.bytes().size() / sizeof(std::uint64_t));
  if (!copy.empty()) std::memcpy(copy.data(), pin.bytes().data(), copy.size() * sizeof(std::uint64_t));
  return copy;
}

struct PageList {
  /// A size, and two buffers of 64-bit offsets.
  explicit PageList(const nb::tuple& given)
      : size(nb::cast<std::size_t>(given[0])), local(offsets_of(given[1])), remote(offsets_of(given[2])) {}
  [[nodiscard]] Pages pages() const noexcept { return {size, local, remote}; }

  std::size_t size;
  std::vector<std::uint64_t> local;
  std::vector<std::uint64_t> remote;
};

/// Python's `_core.Connection`.
class Peer {
 public:
  Peer(Home home, Connection connection)
      : home_(std::move(home)),
        transport_(connection.transport()),
        shared_(std::make_shared<Shared>(std::move(connection))),
        place_(open_connections().insert(open_connections().end(), &shared_->connection)) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    if (home_.driver->inherited()) return;
    open_connections().erase(place_);
    call_in_loop(*home_.driver, [&](Context&) {
      Connection& closing = connection();
      home_.driver->close_in_background(closing, std::move(shared_));
    });
  }

  PendingJob send(nb::handle message) {
    Pin pin(message, Use::source);
    if (pin.bytes().size() <= most_bytes_to_copy)
      return job([this, pin = std::move(pin)](Context&) { return connection().send(pin.bytes()); });
    return job([this, from = region_of(std::move(pin))](Context&) { return connection().send(from.buffer); });
  }

  PendingJob receive() {
    return take([](const Received& got) { return to_message(got.bytes(), got.message.is_notice()); });
  }

  PendingJob receive_buffer() {
    return take([registry = home_.registry](Received got) {
      if (got.copy.empty()) return registry->expose(got.message.take_buffer(registry->domain()));
      Buffer copy = registry->domain().allocate(got.copy.size());
      std::ranges::copy(got.copy, copy.data());
      return registry->expose(std::move(copy));
    });
  }

  PendingJob receive_into(nb::handle into) {
    return {home_.driver, nb::find(this),
            std::make_unique<ReceiveInto>(shared_->messages, connection(), region_of({into, Use::destination}))};
  }

  PendingJob write(nb::handle source, nb::handle remote, nb::handle notice, bool fenced, bool unconfirmed) {
    return job([this, to = remote_of(remote), from = region_of({source, Use::source}), text = notice_of(notice),
                options = TransferOptions{fenced, unconfirmed}](Context&) {
      return text ? connection().write(from.buffer, to, text->bytes(), options)
                  : connection().write(from.buffer, to, options);
    });
  }

  PendingJob read(nb::handle destination, nb::handle remote, bool fenced) {
    return job([this, from = remote_of(remote), into = region_of({destination, Use::destination}),
                fenced](Context&) { return connection().read(into.buffer, from, {.fenced = fenced}); });
  }

  PendingJob write_ranges(const nb::list& pairs, nb::handle notice, bool fenced, bool unconfirmed) {
    return job([this, list = ranges_of(pairs, Use::source), text = notice_of(notice),
                options = TransferOptions{fenced, unconfirmed}](Context&) {
      return text ? connection().write(list.ranges, text->bytes(), options)
                  : connection().write(list.ranges, options);
    });
  }

  PendingJob read_ranges(const nb::list& pairs, bool fenced) {
    return job([this, list = ranges_of(pairs, Use::destination), fenced](Context&) {
      return connection().read(list.ranges, {.fenced = fenced});
    });
  }

  PendingJob write_pages(nb::handle source, nb::handle remote, const nb::tuple& pages, nb::handle notice,
                         bool fenced, bool unconfirmed) {
    return job([this, to = remote_of(remote), from = region_of({source, Use::source}), list = PageList(pages),
                text = notice_of(notice), options = TransferOptions{fenced, unconfirmed}](Context&) {
      return text ? connection().write_pages(from.buffer, to, list.pages(), text->bytes(), options)
                  : connection().write_pages(from.buffer, to, list.pages(), options);
    });
  }

  PendingJob read_pages(nb::handle destination, nb::handle remote, const nb::tuple& pages, bool fenced) {
    return job([this, from = remote_of(remote), into = region_of({destination, Use::destination}),
                list = PageList(pages), fenced](Context&) {
      return connection().read_pages(into.buffer, from, list.pages(), {.fenced = fenced});
    });
  }

  /// Without `expected`, it adds.
  PendingJob atomic(nb::handle remote, std::optional<std::uint64_t> expected, std::uint64_t operand, bool fenced) {
    return job(
        [=, this, word = remote_of(remote)](Context&) {
          return expected ? connection().compare_swap(word, *expected, operand, {.fenced = fenced})
                          : connection().fetch_add(word, operand, {.fenced = fenced});
        },
        [](std::uint64_t before) { return nb::int_(before); });
  }

  PendingJob grant(nb::handle memory, int access) {
    return make_grant(home_, nb::find(this), &connection(), memory, access);
  }

  /// `close`, or else `closed`.
  PendingJob end(bool closes) {
    return job([this, closes](Context&) { return closes ? connection().close() : connection().closed(); });
  }

  void close_in_background() {
    if (home_.driver->inherited()) return;
    call_in_loop(*home_.driver, [&](Context&) { home_.driver->close_in_background(connection()); });
  }

  nb::tuple status() {
    State state{};
    std::optional<Error> error;
    call_in_loop(*home_.driver, [&](Context&) {
      state = connection().state();
      error = connection().error();
    });
    return nb::make_tuple(static_cast<int>(state), error ? to_exception(*error) : nb::none());
  }

  nb::dict statistics() {
    home_.driver->check_process();
    return to_python(connection().statistics());
  }

  /// What never changes, and so may be read outside the loop.
  nb::dict facts() {
    const Connection& peer = connection();
    const Capabilities can = peer.capabilities();
    nb::dict capabilities;
    capabilities["atomics"] = can.atomics;
    capabilities["host_atomics"] = can.host_atomics;
    capabilities["private_grants"] = can.private_grants;
    capabilities["survives_deadlines"] = can.survives_deadlines;
    nb::dict facts;
    facts["transport"] = to_text(to_string(transport_));
    facts["transport_reason"] = to_text(peer.transport_reason());
    facts["authenticated"] = peer.authenticated();
    facts["encrypted"] = peer.encrypted();
    facts["capabilities"] = capabilities;
    facts["max_message_size"] = peer.max_message_size();
    facts["local_address"] = peer.local_address().to_string();
    facts["peer_address"] = peer.peer_address().to_string();
    facts["peer_name"] = to_text(peer.peer_name());
    facts["private_data"] = to_bytes(peer.private_data());
    return facts;
  }

 private:
  /// It outlives this object while it closes.
  struct Shared {
    explicit Shared(Connection opened) noexcept : connection(std::move(opened)) {}
    Connection connection;
    Supply<Received> messages;
  };

  [[nodiscard]] Connection& connection() const noexcept { return shared_->connection; }
  [[nodiscard]] Driver::OpenConnections& open_connections() const { return home_.driver->open_connections(); }
  Region region_of(Pin pin) { return home_.registry->region_of(std::move(pin), transport_); }

  Ranges ranges_of(const nb::list& pairs, Use use) {
    Ranges list;
    list.pins.reserve(pairs.size());
    for (const nb::handle pair : pairs) {
      Remote remote;
      if (nb::len(pair) != 2 || !nb::try_cast(pair[1], remote))
        throw nb::type_error("each range is a pair of local memory and a Remote");
      Region region = region_of({pair[0], use});
      list.pins.push_back(std::move(region.pin));
      list.ranges.push_back({std::move(region.buffer), remote});
    }
    return list;
  }

  template <class... Functions>
  PendingJob job(Functions... functions) {
    return make_job(home_.driver, nb::find(this), std::move(functions)...);
  }

  template <class Convert>
  PendingJob take(Convert convert) {
    const auto ask = [this] { return connection().receive(); };
    return {home_.driver, nb::find(this), make_taker(shared_->messages, ask, std::move(convert))};
  }

  Home home_;
  Transport transport_;
  std::shared_ptr<Shared> shared_;
  Driver::OpenConnections::iterator place_;
};

}  // namespace

nb::object to_python(const Home& home, Connection connection) {
  return make_object<Peer>(home, std::move(connection));
}

void bind_connection(nb::module_& module) {
  nb::class_<Peer>(module, "Connection")
      .def("send", &Peer::send, "message"_a.none())
      .def("receive", &Peer::receive)
      .def("receive_buffer", &Peer::receive_buffer)
      .def("receive_into", &Peer::receive_into, "into"_a.none())
      .def("write", &Peer::write, "source"_a.none(), "remote"_a.none(), "notice"_a.none(), "fenced"_a,
           "unconfirmed"_a)
      .def("read", &Peer::read, "into"_a.none(), "remote"_a.none(), "fenced"_a)
      .def("write_ranges", &Peer::write_ranges, "ranges"_a, "notice"_a.none(), "fenced"_a, "unconfirmed"_a)
      .def("read_ranges", &Peer::read_ranges)
      .def("write_pages", &Peer::write_pages, "source"_a.none(), "remote"_a.none(), "pages"_a, "notice"_a.none(),
           "fenced"_a, "unconfirmed"_a)
      .def("read_pages", &Peer::read_pages, "into"_a.none(), "remote"_a.none(), "pages"_a, "fenced"_a)
      .def("atomic", &Peer::atomic, "remote"_a.none(), "expected"_a.none(), "operand"_a, "fenced"_a)
      .def("grant", &Peer::grant, "memory"_a.none(), "access"_a)
      .def("end", &Peer::end)
      .def("close_in_background", &Peer::close_in_background)
      .def("status", &Peer::status)
      .def("statistics", &Peer::statistics)
      .def("facts", &Peer::facts);
}

}  // namespace yonder::python
