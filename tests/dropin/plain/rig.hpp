// A verbs program's usual furniture. A call that should work and does not ends the program.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

namespace plain {

[[noreturn]] void die(const char* call);

/// For calls that give 0, or a pointer.
inline void must(int result, const char* call) {
  if (result != 0) die(call);
}
template <class T>
T* must(T* made, const char* call) {
  if (made == nullptr) die(call);
  return made;
}
#define MUST(...) ::plain::must((__VA_ARGS__), #__VA_ARGS__)

/// Prints one line of the results.
template <class... Values>
void say(const std::string& what, const Values&... values) {
  std::cout << "  " << what << ':';
  ((std::cout << ' ' << values), ...);
  std::cout << std::endl;
}

/// "0", or the name of an errno.
std::string errno_name(int number);
/// The same for a call that gives a pointer, or 0 or -1.
inline std::string outcome(const void* made) { return errno_name(made == nullptr ? errno : 0); }
inline std::string outcome(int result) { return errno_name(result == 0 ? 0 : errno); }

inline constexpr int every_right =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t queue_key = 0x1111;
inline constexpr std::size_t memory_size = 1 << 18;

/// The first device, and its first IPv4 GID.
struct Port {
  Port();
  Port(const Port&) = delete;
  ~Port();
  [[nodiscard]] ibv_ah_attr route() const;

  ibv_context* context;
  ibv_pd* domain;
  ibv_gid gid{};
  std::uint8_t gid_index = 0;
};

struct Shape {
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t depth = 64;
  ibv_comp_channel* channel = nullptr;
  ibv_srq* shared = nullptr;
  bool extended = false;
  std::uint8_t rnr_retry = 7;
  unsigned access = every_right;
};

/// A queue pair with its completion queues and memory.
struct End {
  explicit End(Port& port, const Shape& shape = {});
  End(const End&) = delete;
  ~End();

  void to_init();
  void start(std::uint32_t peer);
  void move_to(ibv_qp_state state);
  [[nodiscard]] std::string state() const;

  [[nodiscard]] std::uint64_t at(std::size_t offset) const {
    return reinterpret_cast<std::uintptr_t>(&memory[offset]);
  }
  [[nodiscard]] ibv_sge piece(std::size_t offset, std::uint32_t length) const {
    return {at(offset), length, region->lkey};
  }
  [[nodiscard]] std::string text(std::size_t offset, std::size_t length) const { return {&memory[offset], length}; }
  ibv_sge put(std::size_t offset, const std::string& bytes);
  void receive(std::uint64_t id, std::vector<ibv_sge> pieces);
  /// A signalled request, aimed at `offset` in the peer's memory if there is a peer. Gives the post's result.
  int post(ibv_send_wr work, std::vector<ibv_sge> pieces, const End* peer = nullptr, std::size_t offset = 0);

  Port& port;
  const Shape shape;
  std::vector<char> memory = std::vector<char>(memory_size);
  ibv_mr* region;
  ibv_cq* sends;
  ibv_cq_ex* extended_receives = nullptr;
  ibv_cq* receives;
  ibv_qp* pair;
};

struct Couple {
  explicit Couple(Port& port, const Shape& near_shape = {}, const Shape& far_shape = {});
  End near;
  End far;
};

ibv_wc await_completion(ibv_cq* queue);
std::string describe(const ibv_wc& completion);
inline std::string next(ibv_cq* queue) { return describe(await_completion(queue)); }
bool is_readable(int descriptor, int milliseconds);
inline constexpr int patience_ms = 120'000;
void stop_blocking(int descriptor);

void transfers(Port& port);
void failures(Port& port);
void events(Port& port);
void manager(Port& port);
/// What rxe does otherwise, or cannot.
void soft_only(Port& port);
void soft_manager(Port& port);
void windows(Port& port);

}  // namespace plain
