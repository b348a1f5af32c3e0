// libopapi.so without its operators, which build.py generates from operators.py.
#define Py_LIMITED_API 0x030A0000
#include "opapi.h"

#include <Python.h>

#include <algorithm>

using stand_in::Literal;
using stand_in::literal;

namespace {

template <typename Item>
std::string listed(const Item* items, uint64_t count) {
  std::string text = "[";
  for (uint64_t i = 0; i < count; ++i) text += literal(items[i]);
  return text + "]";
}

std::string address(const void* pointer) { return literal(reinterpret_cast<int64_t>(pointer)); }

std::string run_in_python(const std::string& call) {
  if (!Py_IsInitialized()) return "";
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject* module = PyImport_ImportModule("stand_in.calls");
  PyObject* answer = module ? PyObject_CallMethod(module, "run", "s", call.c_str()) : nullptr;
  const std::string error = answer ? PyUnicode_AsUTF8AndSize(answer, nullptr) : (PyErr_Print(), "Python failed");
  Py_XDECREF(answer);
  Py_XDECREF(module);
  PyGILState_Release(state);
  return error;
}

}  // namespace

std::string stand_in::literal(double number) {
  char text[40];
  return snprintf(text, sizeof text, "%.17g,", number), text;
}
std::string stand_in::literal(const char* text) { return text ? "'" + std::string(text) + "'," : "None,"; }

void stand_in::launch_operator(const std::string& name, const std::string& arguments) {
  const std::string call = literal(name.c_str()) + literal(int64_t{card()}) + arguments;
  launch([call] { return run_in_python(call); });
}

extern "C" {

Literal* aclCreateTensor(const int64_t* shape, uint64_t axes, int dtype, const int64_t* strides, int64_t offset,
                         int, const int64_t*, uint64_t, void* memory) {
  auto* tensor = new Literal{"", {shape, shape + axes}};
  tensor->text = "(" + literal(int64_t{dtype}) + address(memory) + literal(offset) + listed(shape, axes) + "," +
                 listed(strides, axes) + "," + address(tensor->shape.data()) + ")";
  return tensor;
}
Literal* aclCreateScalar(const void* value, int dtype) {
  const size_t width = dtype == 12 ? 1 : 8;  // torch's scalars are bool, int64 or double
  int64_t bits = 0;
  std::copy_n(static_cast<const char*>(value), width, reinterpret_cast<char*>(&bits));
  return new Literal{"(" + literal(int64_t{dtype}) + literal(bits) + ")", {}};
}
Literal* aclCreateIntArray(const int64_t* numbers, uint64_t count) { return new Literal{listed(numbers, count), {}}; }
Literal* aclCreateTensorList(const Literal* const* tensors, uint64_t count) {
  return new Literal{listed(tensors, count), {}};
}
int aclDestroyTensor(Literal* tensor) { return delete tensor, 0; }
int aclDestroyScalar(Literal* scalar) { return delete scalar, 0; }
int aclDestroyIntArray(Literal* numbers) { return delete numbers, 0; }
int aclDestroyTensorList(Literal* tensors) { return delete tensors, 0; }

int aclGetViewShape(const Literal* tensor, int64_t** shape, uint64_t* axes) {
  *shape = new int64_t[*axes = tensor->shape.size()];
  return std::copy(tensor->shape.begin(), tensor->shape.end(), *shape), 0;
}

}  // extern "C"
