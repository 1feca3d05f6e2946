// Runs a style's program on top of the JSON machine's transition function.
#pragma once

#include "json/stepper.hpp"
#include "styled/program.hpp"

namespace constrain::styled {

using JsonState = constrain::State;

// Where the program goes on when a container closes.
struct Caller {
  std::shared_ptr<const Caller> below;
  int32_t resume;
  std::string name;
};

// One way to read the text. There may be several: `5` can be a number or a string, and a `<` can
// belong to a string or begin its closing tag.
struct Reading {
  int32_t at;
  uint32_t count = 0;  // How many bytes of that instruction have been read.
  JsonState json;
  std::shared_ptr<const Caller> caller = nullptr;
  std::string name = "";  // Of the current member.
  int32_t written = -1;   // The end of its JSON in the stepper's record.
};

class Stepper {
 public:
  Stepper(const Program& program, const constrain::Stepper& json) : program(program), json(json) {}

  const Program& program;
  const constrain::Stepper& json;
  // If set, it gets all JSON that is written, each piece with the index of the one before it.
  std::vector<std::pair<int32_t, std::string>>* record = nullptr;

  Reading start() const { return {program.start, 0, json.start()}; }
  ByteSet candidates(const Reading& reading) const {
    return candidates(reading, reading.at, reading.count);
  }

  // Calls `visit(reading)` for each instruction that may read one of the `wanted` bytes next.
  template <typename Visit>
  void expand(const Reading& reading, const ByteSet& wanted, const Visit& visit) const {
    expand(reading, reading.at, reading.count, wanted, visit);
  }
  // For a reading that `expand` gave: the bytes that it may read, and the reading of one.
  ByteSet readable(const Reading& reading) const;
  bool read(Reading& reading, uint8_t byte) const;

 private:
  template <typename Visit>
  void expand(const Reading& reading, int32_t at, uint32_t count, const ByteSet& wanted,
              const Visit& visit) const {
    if ((candidates(reading, at, count) & wanted).empty()) return;
    const Instruction& instruction = program[at];
    if (instruction.operation == Operation::kSplit) {
      expand(reading, instruction.next, 0, wanted, visit);
      return expand(reading, instruction.other, 0, wanted, visit);
    }
    if (instruction.operation == Operation::kBlanks) {
      expand(reading, instruction.next, 0, wanted, visit);
      if ((instruction.bytes & wanted).empty()) return;
    }
    if (instruction.operation <= Operation::kEnd && at == reading.at && count == reading.count)
      return visit(reading);
    Reading moved = reading;
    moved.at = at, moved.count = count;
    if (instruction.operation <= Operation::kEnd) return visit(moved);
    if (act(moved)) expand(moved, wanted, visit);
  }

  ByteSet candidates(const Reading& reading, int32_t at, uint32_t count) const;
  bool act(Reading& reading) const;
  bool write(Reading& reading, std::string_view bytes) const;
  void note(Reading& reading, std::string_view bytes) const;

  std::string_view text_of(const Reading& reading, const Instruction& instruction) const {
    return instruction.operation == Operation::kName ? reading.name : instruction.text;
  }
};

// The key that is being closed.
std::string_view key_of(const Tables& tables, const JsonState& state);

}  // namespace constrain::styled
