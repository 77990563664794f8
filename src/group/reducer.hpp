#pragma once

#include "group/kernels.hpp"

namespace yonder::group {

/// One reduction of one type. A partial result has the elements' own type, or float32 for the half types.
class Reducer {
 public:
  Reducer(DataType type, Reduction reduction, Rank ranks) noexcept
      : kernels_(kernels_for(type, reduction, best_vector_unit())), element_(facts_of(type).size), ranks_(ranks) {}

  [[nodiscard]] bool exists() const noexcept { return kernels_.combine != nullptr; }
  [[nodiscard]] bool widens() const noexcept { return kernels_.widen != nullptr; }
  /// The bytes of an element, and of its partial result.
  [[nodiscard]] std::size_t element() const noexcept { return element_; }
  [[nodiscard]] std::size_t partial() const noexcept { return widens() ? sizeof(float) : element_; }

  /// Makes a partial result of one rank's elements.
  void start(std::byte* partial, const std::byte* elements, std::size_t count) const noexcept {
    widens() ? kernels_.widen(partial, elements, count) : copy(partial, {elements, count * element_});
  }
  void combine(std::byte* partial, const std::byte* left, const std::byte* right,
               std::size_t count) const noexcept {
    kernels_.combine(partial, left, right, count);
  }
  /// Makes elements of the partial result of all ranks, which it may change. Unless it widens, both may be the
  /// same.
  void finish(std::byte* elements, std::byte* partial, std::size_t count) const noexcept {
    if (kernels_.divide != nullptr) kernels_.divide(partial, count, ranks_);
    widens() ? kernels_.narrow(elements, partial, count) : copy(elements, {partial, count * element_});
  }

  /// One rank's turn in a chain, which adds its own elements to what has come. The `second` rank gets the first
  /// one's elements, and later ones a partial result. The `last` gives elements, and the others a partial result.
  void pass(std::byte* out, const std::byte* incoming, const std::byte* own, std::size_t count, bool second,
            bool last) const noexcept;

 private:
  Kernels kernels_;
  std::size_t element_;
  Rank ranks_;
};

}  // namespace yonder::group
