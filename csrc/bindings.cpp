// The Python module. It takes tensors' addresses, so it builds without torch.
#include <pybind11/pybind11.h>

#include <functional>
#include <type_traits>

#include "dispatch.h"

namespace py = pybind11;

namespace {

// A kernel bound to its arguments, to be run any number of times.
class Launch {
 public:
  Launch(const std::string& kernel, const std::string& isa, int threads, py::dict values)
      : values_(values) {
    rvs::dispatch_kernel(kernel, isa, [&]<class Problem>(bool (*function)(const Problem&, int)) {
      Problem problem{};
      problem.visit_fields([&]<class Field>(const char* name, Field& field) {
        const py::object value = values[name];
        if constexpr (!std::is_pointer_v<Field>) field = value.cast<Field>();
        else if (!value.is_none())
          field = reinterpret_cast<Field>(value.attr("data_ptr")().cast<std::uintptr_t>());
      });
      run_ = [=] { return function(problem, threads); };
      return true;
    });
  }

  bool operator()() const {
    py::gil_scoped_release release;
    return run_();
  }

 private:
  py::dict values_;  // Keeps the tensors alive.
  std::function<bool()> run_;
};

}  // namespace

PYBIND11_MODULE(rvs_fast_kernels, module) {
  module.doc() = "Unchecked CPU kernels. Call them through rvs_fast.ops.";
  py::class_<Launch>(module, "Launch")
      .def(py::init<const std::string&, const std::string&, int, py::dict>())
      .def("__call__", &Launch::operator());
  module.def("instruction_sets", [] {
    py::list names;
    for (const rvs::KernelTable* table : rvs::get_supported_tables()) names.append(table->name);
    return names;
  });
}
