// The machine for JSON documents.
#pragma once

#include "json/stepper.hpp"
#include "masks/lexicon.hpp"

namespace constrain {

class JsonMachine final : public Machine {
 public:
  JsonMachine(Tables tables, std::shared_ptr<Lexicon> lexicon);
  JsonMachine(const JsonMachine&) = delete;

  const Tables& tables() const { return tables_; }
  const Stepper& stepper() const { return stepper_; }

  StatePointer read(const MachineState& state, std::string_view& bytes,
                    bool stops_if_complete) const override;
  StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                            bool first) const override;
  bool takes_eos(const MachineState& state, std::optional<Token> token) const override;
  Prospects prospects(const MachineState& state) const override;
  Ban why_refused(const MachineState& state, uint8_t byte) const override;
  OpenValues open_values(const MachineState& state) const override;
  bool fits(const MachineState& state, Budget budget) const override;
  Cost cost(const MachineState& state, Budget budget) const override;
  std::optional<std::vector<Token>> ending(const MachineState& state, bool first,
                                           std::optional<int64_t> promised) const override;
  std::optional<std::string> example() const override;
  bool describe(const MachineState& state, Detail detail, Key& key, Cost* base) const override;
  MaskFacts fill(const MachineState& state, Budget budget, bool first,
                 MaskWriter& writer) const override;

 private:
  static const State& own(const MachineState& state) { return static_cast<const State&>(state); }
  // Works out which shapes have a value at all, how deep it nests and how many tokens it takes.
  void settle();

  std::shared_ptr<Lexicon> lexicon_;
  Tables tables_;
  Stepper stepper_;
};

}  // namespace constrain
