#include "bindings.hpp"
#include "options.hpp"
#include "supply.hpp"

namespace yonder::python {
namespace {

using namespace nb::literals;

/// Python's `_core.ConnectRequest`.
class Applicant {
 public:
  Applicant(Home home, ConnectRequest request) : home_(std::move(home)) {
    facts["transport"] = to_text(to_string(request.transport()));
    facts["peer_address"] = request.peer_address().to_string();
    facts["peer_name"] = to_text(request.peer_name());
    facts["private_data"] = to_bytes(request.private_data());
    request_ = std::move(request);
  }
  Applicant(const Applicant&) = delete;
  Applicant& operator=(const Applicant&) = delete;
  ~Applicant() {
    if (!home_.driver->inherited()) call_in_loop(*home_.driver, [&](Context&) { request_ = {}; });
  }

  PendingJob accept(nb::handle private_data) {
    return make_job(
        home_.driver, nb::find(this),
        [this, data = Pin(private_data, Use::source)](Context& context) {
          return context.accept(std::move(request_), data.bytes());
        },
        [this](Connection connection) { return to_python(home_, std::move(connection)); });
  }

  void reject(const std::string& reason) {
    call_in_loop(*home_.driver, [&](Context&) { request_.reject(reason); });
  }

  nb::dict facts;

 private:
  Home home_;
  ConnectRequest request_;
};

/// Python's `_core.Listener`.
class Port {
 public:
  Port(Home home, const std::string& wanted, const nb::dict& options) : home_(std::move(home)) {
    const Settings settings(options, true);
    call_in_loop(*home_.driver, [&](Context& context) {
      address = listener_.emplace(context.listen(wanted, settings.options)).address();
      for (const Transport transport : listener_->transports()) transports.emplace_back(to_string(transport));
    });
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() { close(); }

  PendingJob accept() {
    return take(
        connections_, [this] { return listener().accept(); },
        [this](Connection connection) { return to_python(home_, std::move(connection)); });
  }

  PendingJob next_request() {
    return take(
        requests_, [this] { return listener().next_request(); },
        [this](ConnectRequest request) { return make_object<Applicant>(home_, std::move(request)); });
  }

  void close() {
    if (home_.driver->inherited()) return;
    call_in_loop(*home_.driver, [&](Context&) {
      listener_.reset();
      connections_.returned.clear();
      requests_.returned.clear();
    });
  }

  std::string address;
  std::vector<std::string> transports;

 private:
  Listener& listener() {
    if (!listener_) throw make_error(Errc::cancelled, "the listener on {} has been closed", address);
    return *listener_;
  }

  template <class T, class Make, class Convert>
  PendingJob take(Supply<T>& supply, Make make, Convert convert) {
    return {home_.driver, nb::find(this), make_taker(supply, std::move(make), std::move(convert))};
  }

  Home home_;
  std::optional<Listener> listener_;
  Supply<Connection> connections_;
  Supply<ConnectRequest> requests_;
};

}  // namespace

void bind_listener(nb::module_& module) {
  nb::class_<Applicant>(module, "ConnectRequest")
      .def_ro("facts", &Applicant::facts)
      .def("accept", &Applicant::accept, "private_data"_a.none())
      .def("reject", &Applicant::reject);
  nb::class_<Port>(module, "Listener")
      .def(nb::init<Home, const std::string&, const nb::dict&>())
      .def_ro("address", &Port::address)
      .def_ro("transports", &Port::transports)
      .def("accept", &Port::accept)
      .def("next_request", &Port::next_request)
      .def("close", &Port::close);
}

}  // namespace yonder::python
