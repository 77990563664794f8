// What the parts of the module `yonder._core` know of each other. Its names are private to the package, but for
// `Remote`; _core.pyi describes them.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "memory.hpp"
#include "operation.hpp"

namespace yonder::python {

/// Python's `_core.Context`: the loop and the memory that a connection, listener or grant uses.
struct Home {
  std::shared_ptr<Driver> driver;
  std::shared_ptr<Registry> registry;
};

nb::object to_python(const Home& home, Connection connection);
nb::dict to_python(const Statistics& statistics);
nb::dict to_python(const PoolStatistics& statistics);

/// Throws a TypeError for anything else.
Remote remote_of(nb::handle object);

/// `Connection::grant`, or without a connection `Domain::share`.
PendingJob make_grant(const Home& home, nb::object owner, Connection* connection, nb::handle memory, int access);

void bind_connection(nb::module_& module);
void bind_grant(nb::module_& module);
void bind_group(nb::module_& module);
void bind_listener(nb::module_& module);
void bind_remote(nb::module_& module);

}  // namespace yonder::python
