#include "cli/recording/writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pcap/pcap.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace yonder::cli::recording {
namespace {

constexpr int file_snap_length = 65'535;

ssize_t append_to_vector(void* vector, const char* data, std::size_t size) noexcept {
  auto& to = *static_cast<std::vector<std::byte>*>(vector);
  const Bytes bytes = std::as_bytes(std::span(data, size));
  try {
    to.insert(to.end(), bytes.begin(), bytes.end());
  } catch (const std::bad_alloc&) {
    return 0;
  }
  return static_cast<ssize_t>(size);
}

pcap_dumper_t* dump_into(std::vector<std::byte>& bytes) {
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> link(pcap_open_dead(DLT_RAW, file_snap_length), pcap_close);
  std::FILE* stream = link ? fopencookie(&bytes, "w", {nullptr, append_to_vector, nullptr, nullptr}) : nullptr;
  if (stream == nullptr) throw std::bad_alloc();
  std::setbuf(stream, nullptr);
  if (pcap_dumper_t* dumper = pcap_dump_fopen(link.get(), stream)) return dumper;
  throw std::runtime_error(fmt::format("cannot start a recording: {}", pcap_geterr(link.get())));
}

}  // namespace

Writer::Writer(WriterOptions options)
    : options_(std::move(options)), dumper_(dump_into(laid_out_), pcap_dump_close), file_header_(laid_out_) {
  begin_file();
}

void Writer::write(Encoder& connection, const Event& event) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    add_event(connection, event);
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

void Writer::add_event(Encoder& connection, const Event& event) {
  laid_out_.clear();
  const timeval time{event.time.count() / 1'000'000, event.time.count() % 1'000'000};
  connection.encode(event, options_.snap, [&](Bytes kept, std::size_t length) {
    const pcap_pkthdr header{time, static_cast<bpf_u_int32>(kept.size()), static_cast<bpf_u_int32>(length)};
    pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, reinterpret_cast<const u_char*>(kept.data()));
  });
  if (std::ferror(pcap_dump_file(dumper_.get())) != 0) throw std::bad_alloc();

  if (options_.rotate && file_size_ > file_header_.size() && file_size_ + laid_out_.size() > *options_.rotate) {
    ++file_number_;
    begin_file();
  }
  append(laid_out_);
}

void Writer::begin_file() {
  if (options_.keep && file_number_ >= *options_.keep) unlink(path_of(file_number_ - *options_.keep).c_str());
  const std::string path = path_of(file_number_);
  const std::string action = "cannot create " + path;
  file_ = Descriptor(options_.path == "-" ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                          : open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                     action);
  file_size_ = 0;
  try {
    append(file_header_);
  } catch (const std::system_error&) {
    // Without its header, the file is no recording.
    struct stat status{};
    if (options_.path != "-" && lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode)) unlink(path.c_str());
    throw;
  }
}

void Writer::append(Bytes bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t size = ::write(file_.get(), &bytes[done], bytes.size() - done);
    if (size >= 0) {
      done += static_cast<std::size_t>(size);
    } else if (const int number = errno; number != EINTR) {
      // Counted from the end, since standard output may not have begun at 0. A pipe cannot take anything back.
      const off_t end = lseek(file_.get(), 0, SEEK_CUR);
      if (done > 0 && end > 0)
        std::ignore = ftruncate(file_.get(), lseek(file_.get(), -static_cast<off_t>(done), SEEK_CUR));
      throw std::system_error(number, std::generic_category(),
                              fmt::format("cannot write to {} after {} bytes", path_of(file_number_), file_size_));
    }
  }
  file_size_ += bytes.size();
}

std::string Writer::path_of(std::uint64_t number) const {
  if (options_.path == "-") return "standard output";
  return number == 0 ? options_.path : fmt::format("{}.{}", options_.path, number);
}

}  // namespace yonder::cli::recording
