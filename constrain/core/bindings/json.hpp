#pragma once

#include "bindings/bindings.hpp"
#include "json/machine.hpp"

namespace constrain {

struct SharedJsonMachine : Shared<const Machine> {
  const Tables& tables() const { return static_cast<const JsonMachine&>(*value).tables(); }
};

}  // namespace constrain
