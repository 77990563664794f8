#include <array>
#include <exception>
#include <iostream>

#include "programs.hpp"

int main(int count, char** words) try {
  using namespace everyday;
  constexpr std::array servers{serve_with_sockets, serve_with_context, serve_with_manager};
  constexpr std::array clients{run_with_sockets, run_with_context, run_with_manager};
  const Plan plan = Plan::parse({words + 1, words + count});
  const auto api = static_cast<std::size_t>(plan.api);
  if (plan.serves) {
    servers[api](plan);
  } else {
    Meter::measure(plan, [&](Meter& meter) { clients[api](plan, meter); });
  }
} catch (const std::exception& error) {
  std::cerr << "yonder-everyday: " << error.what() << '\n';
  return 1;
}
