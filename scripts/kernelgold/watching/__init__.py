"""What a step really read and how it found it; and the receipts that say so."""
