#pragma once

#include <memory>

#include "model/model.hpp"

struct freshet_model {
  std::shared_ptr<const freshet::Model> model;
};
