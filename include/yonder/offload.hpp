// Memory operations that a worker runs next to the memory.
#pragma once

#include "yonder/offload/initiator.hpp"
#include "yonder/offload/target.hpp"
#include "yonder/offload/worker.hpp"
