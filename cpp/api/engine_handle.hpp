#pragma once

#include "engine/engine.hpp"

struct freshet_engine : freshet::Engine {
  using Engine::Engine;
};
