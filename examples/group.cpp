// Ranks that compute together. Start it with a launcher: mpirun -np 3 build/examples/group
#include <iostream>
#include <vector>
#include <yonder/group.hpp>

int main() {
  yonder::Context context;
  yonder::Group group = yonder::Group::join(context).wait();

  std::vector<float> gradient(1'000'000, static_cast<float>(group.rank()));
  group.all_reduce(gradient, yonder::Reduction::average).wait();

  // Rank r gives r + 1 numbers.
  const std::vector<int> own(static_cast<std::size_t>(group.rank() + 1), group.rank());
  std::vector<std::size_t> sizes;
  for (int rank = 0; rank < group.size(); ++rank) sizes.push_back(sizes.size() + 1);
  std::vector<int> all(sizes.size() * (sizes.size() + 1) / 2);
  group.all_gather(own, {all, sizes}).within(std::chrono::seconds(30)).wait();

  if (group.rank() == 0) {
    std::cout << "the average is " << gradient.back() << ", and the parts are";
    for (const int number : all) std::cout << ' ' << number;
    std::cout << '\n';
  }
  group.close().wait();
}
