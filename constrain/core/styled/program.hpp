// A style: another way to write a JSON document, such as `<parameter=city>Oslo</parameter>`.
//
// It is a small program that reads the styled text and writes the JSON that this stands for. The
// JSON machine judges what is written, so every keyword of a schema holds in every style.
//
// Each piece of a program writes first and reads afterwards: it writes `,"` before it reads
// `<parameter=`. So a piece that the schema does not allow fails at its first byte, and whatever is
// still alive can be finished.
#pragma once

#include <vector>

#include "support/basics.hpp"

namespace constrain::styled {

enum class Operation : uint8_t {
  // These read.
  kText,       // Its text.
  kName,       // The current key once more.
  kBlanks,     // A few of its bytes, or none.
  kCharacter,  // One of its bytes, as a part of the open string. A newline leads to `other`.
  kCopy,       // One of its bytes, which it writes as it is.
  kEnd,
  // These do not.
  kSplit,  // An ending prefers `next` to `other`.
  kWrite,
  kEndKey,
  kBeginNumber,
  kEndNumber,
  kCall,  // Goes to `next`, and on its return to `other`.
  kReturn,
};

// It stands for the end of the text in a set of bytes. UTF-8 never has it.
constexpr uint8_t kEndOfText = 0xFF;
constexpr uint32_t kMostBlanks = 24;

struct Instruction {
  Operation operation;
  int32_t next, other;
  std::string text;
  ByteSet bytes;

  // The rest is worked out. What may be read first from here on, and what every ending reads.
  ByteSet first = {}, needed = ByteSet::all();
};

class Program {
 public:
  Program(std::vector<Instruction> instructions, int32_t start);

  const int32_t start;
  const Instruction& operator[](int32_t at) const { return instructions_[at]; }
  // Whether it is the split between one more byte of a string or number and all else.
  bool is_scalar_loop(int32_t at) const {
    const Instruction& next = (*this)[(*this)[at].next];
    return (*this)[at].operation == Operation::kSplit &&
           (next.operation == Operation::kCharacter ||
            (next.operation == Operation::kCopy && next.next == at));
  }
  // For that byte: the bytes that go on with its scalar, and those that may do something else.
  const ByteSet& later_bytes(int32_t at) const {
    return (*this)[(*this)[(*this)[at].next].next].bytes;
  }
  const ByteSet& exit_bytes(int32_t at) const {
    return (*this)[(*this)[(*this)[at].next].other].first;
  }

 private:
  bool update(Instruction& instruction, ByteSet& after_return);

  std::vector<Instruction> instructions_;
};

}  // namespace constrain::styled
