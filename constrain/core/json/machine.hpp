// The machine for JSON documents.
#pragma once

#include "json/stepper.hpp"
#include "masks/lexicon.hpp"

namespace constrain {

class JsonMachine final : public Machine {
 public:
  // It settles the tables.
  JsonMachine(Tables tables, std::shared_ptr<Lexicon> lexicon);
  JsonMachine(const JsonMachine&) = delete;

  const Tables& tables() const { return tables_; }
  const Stepper& stepper() const { return stepper_; }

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
  Cost base_cost(const MachineState& state) const override;
  int64_t full_reserve() const override;
  OpenValues open_values(const MachineState& state) const override;
  std::optional<std::vector<Token>> ending(const MachineState& state, bool first) const override;
  std::optional<std::string> example() const override;
  MaskFacts fill(const MachineState& state, Budget budget, bool first,
                 MaskWriter& writer) const override;

  bool may_run_out() const override { return may_run_out_; }
  bool may_search() const override { return tables_.plans || !tables_.spellable; }
  bool is_spellable() const override { return tables_.spellable; }

 private:
  std::shared_ptr<Lexicon> lexicon_;
  const Survey survey_;
  Tables tables_;
  Stepper stepper_;
  bool may_run_out_ = false;
};

}  // namespace constrain
