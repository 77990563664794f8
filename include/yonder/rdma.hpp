#pragma once

#include "yonder/rdma/completion.hpp"
#include "yonder/rdma/datagram.hpp"
#include "yonder/rdma/device.hpp"
#include "yonder/rdma/endpoint.hpp"
#include "yonder/rdma/engine.hpp"
#include "yonder/rdma/link.hpp"
#include "yonder/rdma/memory.hpp"
#include "yonder/rdma/queue_pair.hpp"
#include "yonder/rdma/shared_receive_queue.hpp"
