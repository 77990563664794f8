#include "cli/json.hpp"

#include <nlohmann/json.hpp>

#include "cli/output.hpp"

namespace yonder::cli {

void print_json(const JsonFields& fields) {
  nlohmann::ordered_json object;
  for (const auto& field : fields) {
    std::visit([&](const auto& value) { object[std::string(field.first)] = value; }, field.second);
  }
  print_line(object.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
}

}  // namespace yonder::cli
