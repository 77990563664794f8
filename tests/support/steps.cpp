#include "support/steps.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <stdexcept>
#include <thread>

#include "support/environment.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

struct Step {
  std::atomic<bool> written;  ///< Publishes the rest.
  std::array<char, 64> name;
  std::array<char, 256> note;
  std::size_t note_size;
};

struct Steps {
  std::atomic<std::size_t> count;
  std::array<Step, 256> all;
};

Steps* steps = nullptr;

}  // namespace

StepBoard::StepBoard() {
  void* const memory = mmap(nullptr, sizeof(Steps), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) must(-1, "mmap");
  steps = static_cast<Steps*>(memory);
}

StepBoard::~StepBoard() { munmap(std::exchange(steps, nullptr), sizeof(Steps)); }

std::string StepBoard::history() {
  std::string names;
  for (const Step& step : steps->all) {
    if (step.written) names.append(names.empty() ? "" : ", ").append(step.name.data());
  }
  return names;
}

void announce(std::string_view step, std::string_view note) {
  Step& entry = steps->all.at(steps->count++);
  if (step.size() >= entry.name.size() || note.size() > entry.note.size()) throw std::length_error("a long step");
  step.copy(entry.name.data(), step.size());
  entry.note_size = note.copy(entry.note.data(), note.size());
  entry.written = true;
}

std::optional<std::string> announced(std::string_view step) {
  for (std::size_t i = 0; i < steps->count; ++i) {
    const Step& entry = steps->all.at(i);
    if (entry.written && step == entry.name.data()) return std::string(entry.note.data(), entry.note_size);
  }
  return {};
}

std::string sleep_until(std::string_view step) {
  sleep_until([step] { return announced(step).has_value(); });
  return announced(step).value_or("");
}

void sleep_until(Condition condition) {
  while (!condition()) std::this_thread::sleep_for(polling_pause);
}

}  // namespace yonder::test
