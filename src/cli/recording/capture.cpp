#include "cli/recording/capture.hpp"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <array>

#include "cli/recording/pcapng.hpp"

namespace yonder::cli::recording {
namespace {

constexpr std::string_view conversion = "convert it with: editcap -F pcap FILE NEW";

/// Wireshark's tools can save with these, each known by its first bytes.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> compressions{
    {{"gzip", "\x1f\x8b"}, {"zstd", "\x28\xb5\x2f\xfd"}, {"lz4", "\x04\x22\x4d\x18"}}};

pcap_t* open_pcap(OwnedFile file) {
  std::array<char, PCAP_ERRBUF_SIZE> cause{};
  if (pcap_t* capture = pcap_fopen_offline(file.get(), cause.data())) {
    std::ignore = file.release();
    return capture;
  }
  const long size = std::ftell(file.get());
  if (std::feof(file.get()) == 0) {
    throw FormatError(fmt::format("byte 0: it is not a pcap or pcapng file ({}); if Wireshark opens it, {}",
                                  cause.data(), conversion));
  }
  throw FormatError(size == 0 ? "it is empty" : fmt::format("it is cut off at byte {}, within its header", size));
}

class Pcap final : public Capture {
 public:
  explicit Pcap(OwnedFile file) : capture_(open_pcap(std::move(file)), pcap_close) {
    const int link = pcap_datalink(capture_.get());
    if (link == DLT_RAW || link == DLT_IPV6) return;
    throw FormatError(fmt::format("its header says that it is a foreign capture, of {}; a recording holds raw IP",
                                  pcap_datalink_val_to_description_or_dlt(link)));
  }

  std::optional<Packet> next() override {
    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    const int status = pcap_next_ex(capture_.get(), &header, &data);
    if (status == PCAP_ERROR_BREAK) return {};
    if (status != 1 && std::feof(pcap_file(capture_.get())) != 0) {
      throw CutError(fmt::format("the file is cut off at byte {}", position()));
    }
    if (status != 1) throw FormatError(fmt::format("it is damaged: {}", pcap_geterr(capture_.get())));
    return Packet{std::as_bytes(std::span(data, header->caplen)), header->len,
                  static_cast<std::size_t>(pcap_snapshot(capture_.get())),
                  packet_time(header->ts.tv_sec, header->ts.tv_usec)};
  }

  [[nodiscard]] long position() const override { return std::ftell(pcap_file(capture_.get())); }

 private:
  std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture_;
};

}  // namespace

std::unique_ptr<Capture> Capture::open(std::FILE* file) {
  OwnedFile owned(file, std::fclose);
  std::array<char, 4> first{};
  const std::string_view magic(first.data(), std::fread(first.data(), 1, first.size(), file));
  std::rewind(file);
  for (const auto& [name, mark] : compressions) {
    if (magic.starts_with(mark)) throw FormatError(fmt::format("it is compressed with {}; {}", name, conversion));
  }
  if (magic == Pcapng::magic) return std::make_unique<Pcapng>(std::move(owned));
  return std::make_unique<Pcap>(std::move(owned));
}

std::chrono::microseconds packet_time(std::int64_t seconds, std::int64_t microseconds) noexcept {
  return std::chrono::seconds(std::clamp<std::int64_t>(seconds, 0, std::int64_t{1} << 32)) +
         std::chrono::microseconds(std::clamp<std::int64_t>(microseconds, 0, 999'999));
}

}  // namespace yonder::cli::recording
