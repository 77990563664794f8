#pragma once

#define YONDER_API __attribute__((visibility("default")))
