#include "styled/program.hpp"

namespace constrain::styled {

Program::Program(std::vector<Instruction> instructions, int32_t start)
    : start(start), instructions_(std::move(instructions)) {
  ByteSet after_return;
  for (bool has_changed = true; has_changed;) {
    const ByteSet before = after_return;
    has_changed = false;
    for (Instruction& instruction : instructions_) has_changed |= update(instruction, after_return);
    has_changed |= before.words != after_return.words;
  }
}

bool Program::update(Instruction& instruction, ByteSet& after_return) {
  const Instruction &next = instructions_.at(instruction.next),
                    &other = instructions_.at(instruction.other);
  ByteSet first = next.first, needed = next.needed;
  switch (instruction.operation) {
    case Operation::kText:
      first = ByteSet::of(instruction.text.substr(0, 1)), needed |= ByteSet::of(instruction.text);
      break;
    case Operation::kName:
      first = ByteSet::all(), first.remove(kEndOfText);
      break;
    case Operation::kBlanks:
      first |= instruction.bytes;
      break;
    case Operation::kCharacter:
    case Operation::kCopy:
      first = instruction.bytes, needed = needed & other.needed;
      break;
    case Operation::kEnd:
      first = needed = {}, first.add(kEndOfText);
      break;
    case Operation::kSplit:
      first |= other.first, needed = needed & other.needed;
      break;
    case Operation::kCall:
      after_return |= other.first, needed |= other.needed;
      break;
    case Operation::kReturn:
      first = after_return, needed = {};
      break;
    default:
      break;
  }
  const bool has_changed =
      first.words != instruction.first.words || needed.words != instruction.needed.words;
  instruction.first = first, instruction.needed = needed;
  return has_changed;
}

}  // namespace constrain::styled
