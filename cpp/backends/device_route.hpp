#pragma once

#include "backends/backend.hpp"

namespace freshet {

// Exchanges rows that stay on a GPU. An exchange is outbox(), send() and inbox(), and the GPU may work on in between.
class DeviceRoute {
 public:
  // For each row of a box, its index among the domain's exports or its imports, or -1. An export may have several.
  virtual const std::vector<int>& export_slots() const = 0;
  virtual const std::vector<int>& import_slots() const = 0;

  virtual void* outbox(freshet_direction direction, int width) = 0;
  // Once the work that is now on `stream` has ended.
  virtual void send(void* stream) = 0;
  // Waits for the neighbours' rows. They must be read by work on that stream, before the next send().
  virtual const void* inbox() = 0;

 protected:
  ~DeviceRoute() = default;
};

// An Exchange that can also take rows on the device.
struct RoutedExchange {
  Exchange on_host;
  DeviceRoute* on_device;

  void operator()(freshet_direction direction, void* rows, int width) const { on_host(direction, rows, width); }
};

// Null if the rows must go through the host.
inline DeviceRoute* device_route(const Exchange& exchange) {
  const RoutedExchange* routed = exchange.target<RoutedExchange>();
  return routed ? routed->on_device : nullptr;
}

}  // namespace freshet
