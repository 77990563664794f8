// Pipelined reads and writes. A transfer is several lanes, each with one request in flight.
#include <algorithm>

#include "ninep/client/session.hpp"
#include "ninep/next_change.hpp"
#include "yonder/when_all.hpp"

namespace yonder::ninep {
namespace {

class Pipeline {
 public:
  Pipeline(const client::Handle& file, std::string_view path, std::uint32_t io_unit, std::uint64_t offset)
      : session_(file.session()), fid_(file.fid()), path_(path), start_(offset), next_(offset), delivered_(offset) {
    piece_ = std::min(session_.message_size - io_overhead, io_unit == 0 ? UINT32_MAX : io_unit);
  }

  Task<std::uint64_t> read(File::Sink& sink, std::uint64_t length) {
    end_ = start_ + std::min(length, UINT64_MAX - start_);
    // Most files are small, and should not cost a request in every lane.
    if (next_ < end_) co_await read_piece(sink);
    if (next_ < end_) co_await in_lanes([&] { return read_pieces(sink); });
    co_return delivered_ - start_;
  }

  Task<std::uint64_t> write(File::Source& source) {
    co_await in_lanes([&] { return write_pieces(source); });
    co_return next_ - start_;
  }

 private:
  template <class Start>
  Task<> in_lanes(Start start) {
    std::vector<Task<>> lanes;
    for (std::uint32_t i = 0; i < session_.options.transport.receive_depth; ++i) lanes.push_back(lane(start()));
    return when_all(std::move(lanes));
  }

  /// A failure stops the other lanes.
  Task<> lane(Task<> work) {
    try {
      co_await work;
    } catch (...) {
      end_ = 0;
      turn_.set();
      throw;
    }
  }

  Task<> read_pieces(File::Sink& sink) {
    while (next_ < end_) co_await read_piece(sink);
  }

  /// A short reply is not the end of the file. Only an empty one is.
  Task<> read_piece(File::Sink& sink) {
    std::uint64_t offset = next_;
    const std::uint64_t stop = next_ += std::min<std::uint64_t>(piece_, end_ - next_);
    while (offset < std::min(stop, end_)) {
      const auto answer =
          co_await session_.call(path_, Tread{fid_, offset, static_cast<std::uint32_t>(stop - offset)});
      const Bytes data = answer.reply.value;
      if (data.size() > stop - offset) malformed("a read gave more than was asked for");
      while (delivered_ != offset && offset < end_) co_await next_change(turn_);
      if (offset >= end_) break;
      if (data.empty()) {
        end_ = offset;
      } else {
        sink(data);
      }
      delivered_ = offset += data.size();
      turn_.set();
    }
  }

  Task<> write_pieces(File::Source& source) {
    while (end_ != 0) {
      Buffer message = session_.context.allocate(write_overhead + piece_);
      const std::span<std::byte> room = message.bytes().subspan(write_overhead);
      const std::size_t size = source(room);
      if (size > room.size()) throw Error(Errc::invalid_argument, "a source claimed more bytes than its room has");
      if (size == 0) end_ = 0;
      Twrite request{fid_, std::exchange(next_, next_ + size), room.first(size)};
      // After a short write, the rest moves to the front.
      while (!request.data.empty()) {
        const Buffer whole = message.slice(0, encode(Type::write, request, message.data()));
        const auto answer = co_await session_.exchange<Twrite::Reply>(path_, whole);
        const std::uint32_t written = answer.reply.value;
        if (written > request.data.size()) malformed("a write took more than it was given");
        if (written == 0) throw client::file_error(path_, EIO);
        request.offset += written;
        request.data = room.subspan(written, request.data.size() - written);
      }
    }
  }

  client::Session& session_;
  Fid fid_;
  std::string_view path_;
  std::uint32_t piece_ = 0;
  std::uint64_t start_;
  std::uint64_t next_;
  std::uint64_t delivered_;
  std::uint64_t end_ = UINT64_MAX;  ///< No piece starts from here on.
  Event turn_;
};

}  // namespace

File::File(std::unique_ptr<Core> core) noexcept : core_(std::move(core)) {}
File::File(File&&) noexcept = default;
File& File::operator=(File&&) noexcept = default;
File::~File() = default;

Task<std::uint64_t> File::read(Sink sink, std::uint64_t offset, std::uint64_t length) {
  const Core& core = *alive(core_);
  Pipeline pipeline(core.handle, core.path, core.io_unit, offset);
  co_return co_await pipeline.read(sink, length);
}

Task<std::uint64_t> File::write(Source source, std::uint64_t offset) {
  const Core& core = *alive(core_);
  Pipeline pipeline(core.handle, core.path, core.io_unit, offset);
  co_return co_await pipeline.write(source);
}

Task<> File::resize(std::uint64_t size) {
  const Core& core = *alive(core_);
  co_await core.handle.session().call(core.path,
                                      Tsetattr{.fid = core.handle.fid(), .changes = change::size, .size = size});
}

Task<> File::sync() {
  const Core& core = *alive(core_);
  co_await core.handle.session().call(core.path, Tfsync{core.handle.fid()});
}

Task<> File::close() {
  alive(core_)->handle.set_held(false);
  const std::unique_ptr<Core> core = std::move(core_);
  co_await core->handle.session().call(core->path, Tclunk{core->handle.fid()});
}

}  // namespace yonder::ninep
