// What each NIC reports and enforces, read from the sources: `hw/` is Linux 6.12's drivers/infiniband/hw, and
// `providers/` is rdma-core's. Where the firmware decides, the figure is a plausible one and says so.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace yonder::profiles {

struct Profile {
  std::string_view name;
  bool iwarp = false;
  std::uint32_t vendor = 0;
  std::uint32_t part = 0;
  unsigned flags = 0;
  int depth = 0;
  int list_length = 0;
  int read_list_length = 0;
  int reads_in = 0;
  int reads_out = 0;
  std::uint32_t inline_size = 0;
  ibv_atomic_cap atomics = IBV_ATOMIC_NONE;
  bool shared_receives = false;
  bool multicast = false;
  bool resizes = false;  ///< Its completion queues.
  /// What errno is after a refused queue pair type or size; 0 leaves it as it was.
  int refusal = EINVAL;
  bool reads_first_piece = false;  ///< Even of an empty list.

  // These stand for the quirks of one driver each, which the layer describes where it acts on them.
  bool mlx5 = false;
  bool cxgb4 = false;

  /// It grants no inline data, whatever is asked for. hns lowers the wish like that, though not so far.
  bool inlines_nothing = false;

  // No driver does these. They are for `yonder check` to catch.
  bool shortens_writes = false;
  bool keeps_keys = false;
};

/// ConnectX-5. hw/mlx5/main.c, mlx5_ib_query_device. The depth is what kernels without mlx5_ib_calc_max_qp_wr
/// report. It, the lists and the reads come from the firmware.
inline constexpr Profile mlx5{.name = "mlx5",
                              .vendor = 0x02c9,
                              .part = 0x1017,
                              .flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
                              .depth = 32768,
                              .list_length = 30,
                              .read_list_length = 30,
                              .reads_in = 16,
                              .reads_out = 16,
                              .inline_size = 828,
                              .atomics = IBV_ATOMIC_HCA,
                              .shared_receives = true,
                              .multicast = true,
                              .resizes = true,
                              .mlx5 = true};

/// E810. hw/irdma/verbs.c, irdma_query_device, with the limits of user.h and icrdma_hw.h: it claims no type 2
/// windows, atomics or shared receive queues. providers/irdma/uverbs.c, irdma_ucreate_qp: only RC and UD.
/// providers/irdma/uk.c, irdma_uk_rdma_read: the first piece is copied whatever `num_sge` says.
inline constexpr Profile irdma_roce{.name = "irdma_roce",
                                    .vendor = 0x8086,
                                    .part = 0x1592,
                                    .flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS,
                                    .depth = 4063,
                                    .list_length = 13,
                                    .read_list_length = 13,
                                    .reads_in = 127,
                                    .reads_out = 255,
                                    .inline_size = 101,
                                    .multicast = true,
                                    .resizes = true,
                                    .refusal = EOPNOTSUPP,
                                    .reads_first_piece = true};

/// BCM57608. hw/bnxt_re/ib_verbs.c, bnxt_re_query_device, with the limits of qplib_sp.c: it claims type 2B windows,
/// and has no multicast. providers/bnxt_re/main.c has no alloc_mw. providers/bnxt_re/verbs.c,
/// bnxt_re_check_qp_limits: only RC and UD, and a refusal sets no errno. The inline size is a plausible one.
inline constexpr Profile bnxt_re{.name = "bnxt_re",
                                 .vendor = 0x14e4,
                                 .part = 0x1760,
                                 .flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
                                 .depth = 4351,
                                 .list_length = 13,
                                 .read_list_length = 13,
                                 .reads_in = 126,
                                 .reads_out = 126,
                                 .inline_size = 96,
                                 .atomics = IBV_ATOMIC_GLOB,
                                 .shared_receives = true,
                                 .refusal = 0};

/// T6. hw/cxgb4/provider.c, c4iw_query_device, with the limits of t4.h and cm.c: a Read has one piece.
/// providers/cxgb4/dev.c has no alloc_mw and no resize_cq. providers/cxgb4/qp.c, c4iw_post_send: it takes a Read's
/// length from the first piece whatever `num_sge` says.
inline constexpr Profile cxgb4{.name = "cxgb4",
                               .iwarp = true,
                               .vendor = 0x1425,
                               .part = 0x6407,
                               .flags = IBV_DEVICE_MEM_WINDOW,
                               .depth = 8190,
                               .list_length = 4,
                               .read_list_length = 1,
                               .reads_in = 32,
                               .reads_out = 32,
                               .inline_size = 280,
                               .shared_receives = true,
                               .reads_first_piece = true,
                               .cxgb4 = true};

constexpr Profile with(Profile base, std::string_view name, bool Profile::* quirk) {
  base.name = name;
  base.*quirk = true;
  return base;
}

inline constexpr std::array all{mlx5,
                                irdma_roce,
                                with(irdma_roce, "irdma_iwarp", &Profile::iwarp),
                                bnxt_re,
                                cxgb4,
                                with(bnxt_re, "no_inlining", &Profile::inlines_nothing),
                                with(bnxt_re, "short_writes", &Profile::shortens_writes),
                                with(bnxt_re, "lasting_keys", &Profile::keeps_keys)};

}  // namespace yonder::profiles
