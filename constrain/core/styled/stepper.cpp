#include "styled/stepper.hpp"

namespace constrain::styled {

std::string_view key_of(const Tables& tables, const JsonState& state) {
  if (state.keeps_text) return state.text;
  const Scanner& scanner = state.scanners[0];
  return std::string_view(tables.shapes[scanner.shape].words[scanner.span.begin])
      .substr(0, state.offset);
}

ByteSet Stepper::candidates(const Reading& reading, int32_t at, uint32_t count) const {
  const Instruction& instruction = program[at];
  if (instruction.operation > Operation::kName) return instruction.first;
  return ByteSet::of(text_of(reading, instruction).substr(count, 1));
}

ByteSet Stepper::readable(const Reading& reading) const {
  const Instruction& instruction = program[reading.at];
  switch (instruction.operation) {
    case Operation::kText:
    case Operation::kName:
      return candidates(reading);
    case Operation::kBlanks:
      return reading.count < kMostBlanks ? instruction.bytes : ByteSet();
    case Operation::kEnd:
      return {};
    default:
      return instruction.bytes & json.candidates(reading.json);
  }
}

bool Stepper::read(Reading& reading, uint8_t byte) const {
  const Instruction& instruction = program[reading.at];
  switch (instruction.operation) {
    case Operation::kText:
    case Operation::kName:
      if (++reading.count == text_of(reading, instruction).size())
        reading.at = instruction.next, reading.count = 0;
      return true;
    case Operation::kBlanks:
      return ++reading.count, true;
    case Operation::kCopy:
      reading.at = instruction.next;
      return write(reading, std::string(1, static_cast<char>(byte)));
    default:
      reading.at = byte == '\n' ? instruction.other : instruction.next;
      if (record) {
        std::string escaped;
        if (must_escape(byte)) Decoder().spell(byte, true, escaped);
        note(reading, must_escape(byte) ? escaped : std::string(1, static_cast<char>(byte)));
      }
      return json.step_string(reading.json, byte, kBare);
  }
}

bool Stepper::act(Reading& reading) const {
  const Instruction& instruction = program[reading.at];
  reading.at = instruction.next;
  switch (instruction.operation) {
    case Operation::kWrite:
      return write(reading, instruction.text);
    case Operation::kEndKey:
      reading.name = key_of(json.tables, reading.json);
      return write(reading, "\":");
    case Operation::kBeginNumber:
      return json.begin_number(reading.json);
    case Operation::kEndNumber:
      return json.end_number(reading.json);
    case Operation::kCall:
      reading.caller =
          std::make_shared<Caller>(Caller{reading.caller, instruction.other, reading.name});
      return true;
    default:
      reading.at = reading.caller->resume, reading.name = reading.caller->name;
      reading.caller = std::shared_ptr(reading.caller->below);
      return true;
  }
}

bool Stepper::write(Reading& reading, std::string_view bytes) const {
  note(reading, bytes);
  return json.step(reading.json, bytes);
}

void Stepper::note(Reading& reading, std::string_view bytes) const {
  if (!record) return;
  record->emplace_back(reading.written, bytes);
  reading.written = static_cast<int32_t>(record->size()) - 1;
}

}  // namespace constrain::styled
