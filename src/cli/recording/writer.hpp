#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "cli/recording/packet.hpp"

struct pcap_dumper;

namespace yonder::cli::recording {

struct WriterOptions {
  std::string path;  ///< `-` is standard output.
  std::uint64_t snap = largest_message;
  /// Go on in PATH.1, PATH.2 and so on before a file would grow beyond this.
  std::optional<std::uint64_t> rotate{};
  /// Remove the oldest of them, so that this many are left.
  std::optional<std::uint64_t> keep{};
};

/// Writes a recording. libpcap lays out each event in memory, and one system call appends it, so that nothing is
/// held back from a file whose writer is killed, and a failed write can be taken back.
class Writer {
 public:
  explicit Writer(WriterOptions options);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  /// If it throws, the file ends with the event before, and every later call throws the same.
  void write(Encoder& connection, const Event& event);

 private:
  void add_event(Encoder& connection, const Event& event);
  void begin_file();
  void append(Bytes bytes);
  [[nodiscard]] std::string path_of(std::uint64_t number) const;

  WriterOptions options_;
  std::vector<std::byte> laid_out_;
  std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
  std::vector<std::byte> file_header_;
  Descriptor file_;
  std::exception_ptr failure_;
  std::uint64_t file_number_ = 0;
  std::uint64_t file_size_ = 0;
};

}  // namespace yonder::cli::recording
