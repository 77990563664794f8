#include "soft/iwarp/decoder.hpp"

#include "soft/memory/copy.hpp"

namespace yonder::soft::iwarp {
namespace {

constexpr std::size_t buffer_size = 192 << 10;
/// From here on, a system call of its own costs a payload less than a copy.
constexpr std::size_t least_direct_frame = 16 << 10;
/// Enough for a trailer, the few small frames that follow a large one, and the next header.
constexpr std::size_t look_ahead = 256;
/// The end of a payload passes through the buffer, so that we, not the kernel, store it, and store it last.
constexpr std::uint32_t held_back = 8;

}  // namespace

Decoder::Decoder(Sink& sink, bool crc) : sink_(sink), crc_(crc), buffer_(buffer_size) {}

std::array<std::span<std::byte>, 2> Decoder::space() noexcept {
  if (start_ > 0) {
    copy_bytes(buffer_.get(), &buffer_[start_], end_ - start_);
    end_ -= std::exchange(start_, 0);
  }
  std::span<std::byte> gathered(&buffer_[end_], buffer_size - end_);
  if (bulk_ > 0 && (placing_ || end_ < untagged_header_size)) gathered = gathered.first(look_ahead);
  direct_space_ = 0;
  if (!placing_ || segment_.length - placed_ <= held_back) return {std::span<std::byte>(), gathered};

  const std::size_t wanted = segment_.length - placed_ - held_back;
  const std::span<std::byte> direct = sink_.destination(segment_, placed_);
  direct_space_ = std::min(direct.size(), wanted);
  return {direct.first(direct_space_), direct_space_ == wanted ? gathered : std::span<std::byte>()};
}

void Decoder::received(std::size_t size) noexcept {
  const std::size_t direct = std::min(size, direct_space_);
  placed_ += static_cast<std::uint32_t>(direct);
  end_ += size - direct;
}

std::optional<Decoder::Frame> Decoder::peek() const noexcept {
  if (crc_ || placing_ || end_ - start_ < 2) return {};
  const std::size_t unpadded = unpadded_size();
  Frame frame;
  if (end_ - start_ < unpadded + trailer_size(unpadded) ||
      frame.segment.decode({&buffer_[start_], unpadded}) != Fault::none) {
    return {};
  }
  frame.payload = {&buffer_[start_ + header_size(frame.segment.verb)], frame.segment.length};
  return frame;
}

bool Decoder::awaits_small_frame() const noexcept {
  if (crc_ || placing_ || bulk_ > 0) return false;
  if (end_ - start_ < 2) return true;
  const std::size_t frame = unpadded_size() + trailer_size(unpadded_size());
  return frame < least_direct_frame && end_ - start_ < frame;
}

bool Decoder::decode() noexcept {
  Step step = Step::on;
  while (step == Step::on) step = placing_ ? continue_payload() : start_frame();
  return step == Step::starved;
}

inline Decoder::Step Decoder::start_frame() noexcept {
  const Bytes have(&buffer_[start_], end_ - start_);
  if (have.size() < 2) return Step::starved;
  const std::size_t unpadded = unpadded_size();
  const std::size_t frame = unpadded + trailer_size(unpadded);
  const bool direct = !crc_ && frame >= least_direct_frame;
  if (have.size() < (direct ? untagged_header_size : frame)) return Step::starved;

  const bool intact = !crc_ || crc32c(have.first(frame - crc_size)) == get_crc(&have[frame - crc_size]);
  Fault fault = intact ? segment_.decode(have.first(std::min(have.size(), unpadded))) : Fault::bad_crc;
  const bool has_payload = is_tagged(segment_.verb) || takes_receive(segment_.verb);
  if (fault == Fault::none && !has_payload && frame >= least_direct_frame) fault = Fault::bad_request;
  if (fault != Fault::none) [[unlikely]] {
    sink_.malformed(fault);
    return Step::halted;
  }
  if (has_payload && !sink_.begin(segment_)) return Step::halted;

  bulk_ = direct ? 12 : std::max(bulk_ - 1, 0);
  if (!has_payload) {
    start_ += frame;
    return sink_.control(segment_, have.subspan(untagged_header_size, segment_.length)) ? Step::on : Step::halted;
  }
  start_ += header_size(segment_.verb);
  placing_ = true;
  placed_ = 0;
  return Step::on;
}

inline Decoder::Step Decoder::continue_payload() noexcept {
  const std::size_t have = end_ - start_;
  const std::size_t rest = segment_.length - placed_;
  const std::size_t trailer = trailer_size(segment_.length);
  if (have < rest + trailer) {
    return place(std::min(have, rest - std::min<std::size_t>(rest, held_back))) ? Step::starved : Step::halted;
  }
  if (!place(rest)) return Step::halted;
  start_ += trailer;
  placing_ = false;
  return sink_.end(segment_) ? Step::on : Step::halted;
}

inline bool Decoder::place(std::size_t size) noexcept {
  while (size > 0) {
    const std::span<std::byte> to = sink_.destination(segment_, placed_);
    if (to.empty()) [[unlikely]]
      return false;
    const std::size_t part = std::min(to.size(), size);
    place_bytes(to.data(), &buffer_[start_], part);
    start_ += part;
    placed_ += static_cast<std::uint32_t>(part);
    size -= part;
  }
  return true;
}

}  // namespace yonder::soft::iwarp
