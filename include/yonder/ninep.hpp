#pragma once

#include "yonder/ninep/client.hpp"
#include "yonder/ninep/server.hpp"
#include "yonder/ninep/transport.hpp"
