// plain_verbs PART...: drives the first RDMA device, and prints what happens. PART.txt has what should.
#include <map>

#include "rig.hpp"

int main(int count, char** arguments) {
  using namespace plain;
  const std::map<std::string, void (*)(Port&)> parts{
      {"transfers", transfers}, {"failures", failures},         {"events", events},  {"manager", manager},
      {"soft_only", soft_only}, {"soft_manager", soft_manager}, {"windows", windows}};
  std::cout << std::boolalpha;
  Port port;
  for (int i = 1; i < count; ++i) {
    std::cout << arguments[i] << std::endl;
    parts.at(arguments[i])(port);
  }
}
