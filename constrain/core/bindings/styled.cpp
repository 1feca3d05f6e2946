#include "bindings/json.hpp"
#include "styled/machine.hpp"

namespace constrain {
namespace {

using styled::Operation;
using styled::Program;
using styled::StyledMachine;

struct SharedStyledMachine : Shared<const Machine> {};

void make_program(Shared<const Program>* self,
                  const std::vector<std::tuple<Operation, int32_t, int32_t, nb::bytes>>& given,
                  int32_t start) {
  std::vector<styled::Instruction> instructions;
  for (const auto& [operation, next, other, bytes] : given) {
    const std::string text(bytes.c_str(), bytes.size());
    instructions.push_back({operation, next, other, text, ByteSet::of(text)});
  }
  new (self) Shared<const Program>{std::make_shared<const Program>(std::move(instructions), start)};
}

void make_machine(SharedStyledMachine* self, const Shared<Lexicon>& lexicon,
                  const SharedJsonMachine& json, const Shared<const Program>& program,
                  std::vector<Markers::Entry> markers, int64_t value_tokens, int64_t byte_tokens) {
  styled::Style style{program.value, Markers(std::move(markers)), value_tokens, byte_tokens};
  new (self) SharedStyledMachine{{std::make_shared<const StyledMachine>(
      std::static_pointer_cast<const JsonMachine>(json.value), std::move(style), lexicon.value)}};
}

std::pair<nb::bytes, std::optional<nb::bytes>> translate(const SharedStyledMachine& self,
                                                         const std::string& text) {
  const auto [certain, whole] = [&] {
    const nb::gil_scoped_release released;
    return static_cast<const StyledMachine&>(*self.value).translate(text);
  }();
  const auto bytes = [](const std::string& json) { return nb::bytes(json.data(), json.size()); };
  return {bytes(certain), whole ? std::optional(bytes(*whole)) : std::nullopt};
}

}  // namespace

void bind_styled(nb::module_& module) {
  nb::enum_<Operation>(module, "Operation")
      .value("TEXT", Operation::kText)
      .value("NAME", Operation::kName)
      .value("BLANKS", Operation::kBlanks)
      .value("CHARACTER", Operation::kCharacter)
      .value("COPY", Operation::kCopy)
      .value("END", Operation::kEnd)
      .value("SPLIT", Operation::kSplit)
      .value("WRITE", Operation::kWrite)
      .value("END_KEY", Operation::kEndKey)
      .value("BEGIN_NUMBER", Operation::kBeginNumber)
      .value("END_NUMBER", Operation::kEndNumber)
      .value("CALL", Operation::kCall)
      .value("RETURN", Operation::kReturn);
  nb::class_<Shared<const Program>>(module, "Program").def("__init__", &make_program);
  nb::class_<SharedStyledMachine, Shared<const Machine>>(module, "StyledMachine")
      .def("__init__", &make_machine, "lexicon"_a, "json"_a, "program"_a, nb::kw_only(),
           "markers"_a, "value_tokens"_a, "byte_tokens"_a)
      .def("translate", &translate);
}

}  // namespace constrain
