// stablefit._backend.cuda._kernels, or its emulated twin. It trusts the addresses that it is given.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cuda/api.hpp"

PYBIND11_MODULE(STABLEFIT_MODULE, module) {
  namespace py = pybind11;
  using stablefit::Index;
  using stablefit::cuda::Address;
  using stablefit::cuda::Call;
  const py::call_guard<py::gil_scoped_release> without_gil;
  py::class_<Call>(module, "Call", py::module_local())
      .def(py::init<int, Address, Index, bool, Address, Index, Index, Index, Index, Address,
                    Address, Address, int>())
      .def("moments", &Call::moments, without_gil)
      .def("scores", &Call::scores, without_gil)
      .def("products", &Call::products, without_gil)
      .def("loss", &Call::loss, without_gil)
      .def("rff", &Call::rff, without_gil)
      .def("rff_grad", &Call::rff_grad, without_gil)
      .def("weigh", &Call::weigh, without_gil)
      .def("moments_workspace", &Call::moments_workspace)
      .def("forms_workspace", &Call::forms_workspace)
      .def("loss_workspace", &Call::loss_workspace)
      .def("loss_status", &Call::loss_status)
      .def("rff_workspace", &Call::rff_workspace)
      .def("weigh_workspace", &Call::weigh_workspace);
  module.def("launch_count", &stablefit::cuda::launch_count);
}
