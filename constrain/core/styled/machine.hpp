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

  StatePointer read(const MachineState& state, std::string_view& bytes,
                    bool stops_if_complete) const override;
  StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                            bool first) const override;
  bool takes_eos(const MachineState& state, std::optional<Token> token) const override;
  Prospects prospects(const MachineState& state) const override;
  Ban why_refused(const MachineState& state, uint8_t byte) const override;
  OpenValues open_values(const MachineState& state) const override;
  Cost cost(const MachineState& state, Budget budget) const override;
  std::optional<std::vector<Token>> ending(const MachineState& state, bool first,
                                           std::optional<int64_t> promised) const override;
  std::optional<std::string> example() const override { return json_->example(); }
  bool describe(const MachineState& state, Detail detail, Key& key, Cost* base) const override;
  MaskFacts fill(const MachineState& state, Budget budget, bool first,
                 MaskWriter& writer) const override;

 private:
  // A marker is never a part of a string.
  std::vector<Reading> step(const Stepper& stepper, const std::vector<Reading>& readings,
                            uint8_t byte, bool is_marker) const;
  StatePointer read(const MachineState& state, std::string_view& bytes, bool stops_if_complete,
                    bool is_marker) const;

  std::shared_ptr<const JsonMachine> json_;
  const Style style_;
  std::shared_ptr<Lexicon> lexicon_;
  const Stepper stepper_;
};

}  // namespace constrain::styled
