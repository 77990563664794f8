#pragma once

#include "yonder/context.hpp"
#include "yonder/when_all.hpp"
#include "yonder/when_any.hpp"
