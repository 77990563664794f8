#include "soft/progress/barrier.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace yonder::soft {

bool has_barrier(Reach reach) noexcept {
  const int command = reach == Reach::process ? MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED
                                              : MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED;
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void heavy_barrier(Reach reach) noexcept {
  const int command = reach == Reach::process ? MEMBARRIER_CMD_PRIVATE_EXPEDITED : MEMBARRIER_CMD_GLOBAL_EXPEDITED;
  // The expedited kinds can fail for lack of memory. The plain one is slow, but allocates nothing.
  if (syscall(SYS_membarrier, command, 0, 0) != 0) syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0);
}

}  // namespace yonder::soft
