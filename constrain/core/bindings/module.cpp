#include "bindings/bindings.hpp"
#include "masks/cache.hpp"
#include "support/basics.hpp"
#include "support/fork_safe_mutex.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

NB_MODULE(_native, module) {
  using namespace constrain;
  // Module-level caches keep automata alive until the interpreter ends, which is no leak.
  nb::set_leak_warnings(false);
  nb::object limit_exceeded = nb::module_::import_("constrain.errors").attr("LimitExceeded");
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const LimitError& error) {
          PyErr_SetString(static_cast<PyObject*>(type), error.what());
        }
      },
      limit_exceeded.release().ptr());

#ifndef _WIN32
  pthread_atfork(CacheBudget::lock_all, CacheBudget::unlock_all, CacheBudget::unlock_all);
  // The later of these locks first, as a machine does before it uses a cache.
  pthread_atfork(ForkSafeMutex::lock_all, ForkSafeMutex::unlock_all, ForkSafeMutex::unlock_all);
#endif

  module.attr("UNBOUNDED") = kUnbounded;
  bind_scalars(module);
  bind_grammar(module);
  bind_json(module);
  bind_styled(module);
  bind_context_free(module);
  bind_matcher(module);
  bind_drafts(module);
  bind_logits(module);
}
