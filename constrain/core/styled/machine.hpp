// The machine for a JSON object in a style. It always stands within a grammar, which sees to EOS,
// to the first token of an output, and to the markers in a mask.
#pragma once

#include "json/machine.hpp"
#include "styled/costs.hpp"

namespace constrain::styled {

class StyledMachine final : public Machine {
 public:
  // The JSON machine has to count bytes, and none of its strings may hold what would close it.
  StyledMachine(std::shared_ptr<const JsonMachine> json, Style style,
                std::shared_ptr<Lexicon> lexicon);

  struct Translation {
    std::string certain;               // The JSON that the text is sure to begin.
    std::optional<std::string> whole;  // That of the longest whole document at its start.
  };
  Translation translate(std::string_view text) const;

  StatePointer start() const override;
  StatePointer after(const MachineState& state, std::string_view bytes) const override;
  StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                            bool first) const override;
  ByteSet candidates(const MachineState& state) const override;
  Ban why_refused(const MachineState& state, uint8_t byte) const override;
  ByteSet needed_bytes(const MachineState& state) const override;
  bool is_complete(const MachineState& state) const override;
  size_t own_bytes(const MachineState& state) const override;
  bool describe(const MachineState& state, Detail detail, Key& key) const override;

  bool fits(const MachineState& state, Budget budget) const override;
  Cost cost(const MachineState& state, Budget budget) const override;
  Cost base_cost(const MachineState&) const override { return {}; }
  int64_t full_reserve() const override { return json_->full_reserve(); }
  OpenValues open_values(const MachineState& state) const override;
  std::optional<std::vector<Token>> ending(const MachineState& state, bool first) const override;
  std::optional<std::string> example() const override { return json_->example(); }
  MaskFacts fill(const MachineState& state, Budget budget, bool first,
                 MaskWriter& writer) const override;

  bool may_run_out() const override { return true; }
  bool may_search() const override { return true; }
  bool is_spellable() const override { return false; }

 private:
  // A marker is never a part of a string.
  std::vector<Reading> after(const Stepper& stepper, const std::vector<Reading>& readings,
                             uint8_t byte, bool is_marker) const;
  StatePointer after(const MachineState& state, std::string_view bytes, bool is_marker) const;

  std::shared_ptr<const JsonMachine> json_;
  const Style style_;
  std::shared_ptr<Lexicon> lexicon_;
  const Stepper stepper_;
};

}  // namespace constrain::styled
