#include "cli/worker/command.hpp"

#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"

namespace yonder::cli::worker {

void serve(const Options& options, const std::function<void(std::string_view)>& ready) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  const std::string advertised = options.advertise ? options.advertise->to_string() : "";
  offload::WorkerOptions settings = options.limits;
  settings.plugin_files = options.plugins;
  settings.advertise = advertised;
  const offload::Worker worker(context, options.listen->to_string(), settings);
  ready(worker.address());
  context.run();
}

}  // namespace yonder::cli::worker
