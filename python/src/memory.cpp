#include "memory.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "inheritance.hpp"

namespace yonder::python {

const Domain& Registry::domain() const {
  if (!origin_.inherited()) return domain_;
  throw Error(Errc::invalid_state,
              "this object belongs to the process that forked this one; make a new one in the child");
}

std::optional<Buffer> Registry::find(const Pin& pin) const {
  const std::span<std::byte> bytes = pin.bytes();
  const auto after = blocks_.upper_bound(bytes.data());
  if (after == blocks_.begin()) return {};
  const Block& block = *std::prev(after)->second;
  const std::uint64_t offset = address_of(bytes.data()) - address_of(block.buffer().data());
  if (!within(offset, bytes.size(), block.buffer().size()) || (block.read_only() && !pin.read_only())) return {};
  return block.buffer().slice(offset, bytes.size());
}

Buffer Registry::adopt(const Pin& pin) const { return domain().adopt(pin.bytes(), {.read_only = pin.read_only()}); }

Region Registry::region_of(Pin pin, std::optional<Transport> transport) {
  const std::span<std::byte> bytes = pin.bytes();
  if (std::optional<Buffer> known = origin_.inherited() ? std::nullopt : find(pin))
    return {std::move(pin), std::move(*known)};
  if (!transport || transport == Transport::verbs || origin_.inherited()) {
    Buffer fresh = adopt(pin);
    return {std::move(pin), std::move(fresh)};
  }
  Adoption& recent = recent_[(address_of(bytes.data()) + bytes.size()) * 0x9e37'79b9'7f4a'7c15U >> 56];
  if (recent.buffer.data() != bytes.data() || recent.buffer.size() != bytes.size() ||
      recent.read_only != pin.read_only()) {
    recent = {adopt(pin), pin.read_only()};
  }
  return {std::move(pin), recent.buffer};
}

nb::object Registry::allocate(std::size_t size, std::size_t alignment) {
  const Domain& pool = domain();
  Buffer buffer;
  {
    const GilReleased released;
    buffer = pool.allocate(size, alignment);
  }
  return expose(std::move(buffer));
}

nb::object Registry::adopt(nb::handle object) {
  return make_object<Block>(shared_from_this(), region_of(Pin(object, Use::source), {}));
}

nb::object Registry::adopt_file(int descriptor, std::uint64_t offset, std::size_t size,
                                const AdoptOptions& options) {
  return expose(domain().adopt_file(descriptor, offset, size, options), options.read_only);
}

nb::object Registry::expose(Buffer buffer, bool read_only) {
  return make_object<Block>(shared_from_this(), std::move(buffer), read_only);
}

Block::Block(std::shared_ptr<Registry> registry, Region region)
    : registry_(std::move(registry)), region_(std::move(region)), read_only_(region_.pin.read_only()) {
  // Only the last block that starts before an address is tried, so one inside another must not hide it.
  const bool needless = buffer().empty() || registry_->find(region_.pin);
  place_ = needless ? registry_->blocks_.end() : registry_->blocks_.emplace(buffer().data(), this);
}

Block::Block(std::shared_ptr<Registry> registry, Buffer mapped, bool read_only)
    : registry_(std::move(registry)),
      region_{{}, std::move(mapped)},
      read_only_(read_only),
      shown_to_children_(!buffer().empty()),
      place_(registry_->blocks_.end()) {
  if (buffer().empty()) return;
  show_to_children(buffer().data());
  place_ = registry_->blocks_.emplace(buffer().data(), this);
}

Block::~Block() {
  if (shown_to_children_) hide_from_children(buffer().data());
  if (place_ != registry_->blocks_.end()) registry_->blocks_.erase(place_);
}

}  // namespace yonder::python
