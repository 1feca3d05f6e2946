// The text around documents: free text, markers and the punctuation of tool calls. It is an
// automaton over bytes and special tokens, from some of whose states a document may begin.
#pragma once

#include <map>
#include <vector>

#include "support/basics.hpp"

namespace constrain {

class Outline {
 public:
  static constexpr int32_t kNone = -1;

  struct Row {
    bool accepting;
    int32_t document;     // Which of the grammar's documents any other byte begins, if any.
    int32_t resume;       // The state after that document, which is then a container, if any.
    std::string opening;  // Bytes of that document that were read on the way here.
    std::map<uint32_t, int32_t> markers;  // Targets, by the grammar's number for a special token.
    ByteSet bytes = {};                   // Those that have a target.
    int32_t lowest = 0;
    std::vector<int32_t> targets = {};  // From the lowest byte on.
  };

  void add(Row row, const std::map<uint8_t, int32_t>& edges) {
    if (!edges.empty()) {
      row.lowest = edges.begin()->first;
      row.targets.assign(edges.rbegin()->first - row.lowest + 1, kNone);
    }
    for (const auto& [byte, target] : edges) {
      row.bytes.add(byte);
      row.targets[byte - row.lowest] = target;
    }
    rows_.push_back(std::move(row));
  }

  uint64_t identity() const { return identity_; }
  int32_t size() const { return static_cast<int32_t>(rows_.size()); }
  const Row& operator[](int32_t state) const { return rows_[state]; }
  int32_t after(int32_t state, uint8_t byte) const {
    const Row& row = rows_[state];
    return row.bytes.has(byte) ? row.targets[byte - row.lowest] : kNone;
  }

 private:
  uint64_t identity_ = new_identity();
  std::vector<Row> rows_;
};

}  // namespace constrain
