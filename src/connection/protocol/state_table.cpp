#include "connection/protocol/state_table.hpp"

#include <array>

namespace yonder {
namespace {

template <class... States>
constexpr unsigned any_of(States... states) noexcept {
  return (0U | ... | (1U << static_cast<unsigned>(states)));
}

struct Row {
  std::string_view name;
  unsigned moves;
};

using enum State;

// In the order of the enumeration.
constexpr std::array<Row, 10> table{{
    {"init", any_of(listening, address_resolved, connect_request, error)},
    {"listening", any_of(closed)},
    {"address resolved", any_of(route_resolved, error)},
    {"route resolved", any_of(connected, error)},
    {"connect request", any_of(connected, error)},
    {"connected", any_of(flushing, error)},
    {"flushing", any_of(closing, error)},
    {"closing", any_of(closed, error)},
    {"closed", any_of()},
    {"error", any_of()},
}};

}  // namespace

std::string_view to_string(State state) noexcept { return table[static_cast<std::size_t>(state)].name; }

bool detail::is_legal_move(State from, State to) noexcept {
  return (table[static_cast<std::size_t>(from)].moves & any_of(to)) != 0;
}

}  // namespace yonder
