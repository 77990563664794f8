#pragma once

#include <array>

#include "base/fork.hpp"
#include "base/scratch_buffer.hpp"
#include "soft/iwarp/stream.hpp"
#include "soft/tls/session.hpp"

namespace yonder::soft::iwarp {

/// TLS 1.3 over a TCP stream. It moves many records in one system call.
///
/// A write counts the bytes of just those records that the kernel has whole. So what it counts is delivered even if
/// the process ends, and the peer can answer nothing else. It may have encrypted more than it counts, so the next
/// write must start with the same bytes.
class TlsStream final : public Stream {
 public:
  static constexpr const char* identity = "yonder";
  static constexpr std::size_t records_per_send = 8;

  /// It takes `tcp` only if it does not throw.
  TlsStream(std::unique_ptr<Stream>& tcp, tls::Role role, SharedKeys keys);
  /// Tells the peer if it can, so that this does not look like a cut connection.
  ~TlsStream() override;

  /// Returns true once it is done, which must come before all else.
  bool handshake();
  [[nodiscard]] bool has_matched_key() const noexcept { return session_.has_matched_key(); }

  [[nodiscard]] const Descriptor& descriptor() const noexcept override { return tcp_->descriptor(); }
  ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept override;
  ssize_t write(std::span<iovec> parts, Flush flush) noexcept override;
  void flush() noexcept override { tcp_->flush(); }
  void end_output() noexcept override;
  [[nodiscard]] std::size_t segment_size() const noexcept override { return 0; }
  [[nodiscard]] device::Traffic traffic() const noexcept override;
  void restart_traffic() noexcept override { tcp_->restart_traffic(); }
  [[nodiscard]] bool holds_input() const noexcept override {
    return !wire_.incoming.empty() || session_.holds_plaintext();
  }
  [[nodiscard]] bool read_advanced() const noexcept override { return advanced_; }
  [[nodiscard]] bool encrypts() const noexcept override { return true; }
  [[nodiscard]] Error explain(int error) const noexcept override;

 private:
  struct Record {
    std::size_t plaintext;
    std::size_t end;  ///< In the output.
  };

  /// Reads at most `size` bytes into the used-up input, and returns as recv(2) does.
  ssize_t fill(std::size_t size) noexcept;
  /// Returns whether all of the output has gone, and else leaves the cause in errno.
  bool send_output(Flush flush) noexcept;
  [[nodiscard]] std::size_t unsent() const noexcept;
  ssize_t end_input(std::size_t delivered) noexcept;

  const tls::Role role_;
  tls::Session session_;
  ScratchBuffer input_;
  ScratchBuffer output_;
  tls::Ciphertext wire_;
  std::size_t output_sent_ = 0;
  std::array<Record, records_per_send> records_{};
  std::size_t made_ = 0;
  std::size_t counted_ = 0;
  std::size_t uncounted_ = 0;  ///< The plaintext of the records between those two.
  int broken_ = 0;             ///< The errno with which TCP's input has ended.
  bool heard_ = false;
  bool advanced_ = false;
  bool open_ = false;  ///< From the end of the handshake until our close_notify.
  Origin origin_;
  const std::unique_ptr<Stream> tcp_;
};

}  // namespace yonder::soft::iwarp
