#include "bindings.hpp"

namespace yonder::python {
namespace {

/// Python's `_core.Grant`.
struct HeldGrant {
  std::shared_ptr<Driver> driver;
  std::shared_ptr<Region> region;
  Grant grant;  ///< Last, so that its key ends before the memory is let go.

  PendingJob revoke() {
    return make_job(
        driver, nb::find(this), [this](Context&) { return grant.revoke(); },
        [this](std::monostate) {
          region.reset();
          return nb::none();
        });
  }
};

}  // namespace

PendingJob make_grant(const Home& home, nb::object owner, Connection* connection, nb::handle memory, int access) {
  const auto rights = static_cast<Access>(access);
  const bool writes = (rights & (Access::write | Access::atomic)) != Access::none;
  const auto region =
      std::make_shared<Region>(home.registry->region_of({memory, writes ? Use::destination : Use::source}, {}));
  return make_job(
      home.driver, std::move(owner),
      [=](Context& context) {
        return connection != nullptr ? connection->grant(region->buffer, rights)
                                     : context.domain().share(region->buffer, rights);
      },
      [driver = home.driver, region](Grant grant) {
        return make_object<HeldGrant>(driver, region, std::move(grant));
      });
}

void bind_grant(nb::module_& module) {
  nb::class_<HeldGrant>(module, "Grant")
      .def("remote", [](const HeldGrant& held) { return held.grant.remote(); })
      .def("revoke", &HeldGrant::revoke);
}

}  // namespace yonder::python
